//! The micro-batch sizes that are worth trying.

/// `own` first, and then sizes about a doubling apart, on both sides of it, up to `batch`.
pub fn around(own: usize, batch: usize) -> Vec<usize> {
    let own = own.clamp(1, batch.max(1));
    let larger = |&size: &usize| (size < batch).then(|| near(2.0 * size as f64, batch));
    let smaller = |&size: &usize| (size > 1).then(|| near(size as f64 / 2.0, batch));
    let below = std::iter::successors(Some(own), smaller).skip(1).take(2);
    std::iter::successors(Some(own), larger).chain(below).collect()
}

/// One that divides the batch if there is one within 40%, since a short last part is a shape more.
/// Otherwise one whose parts are nearly even.
fn near(wanted: f64, batch: usize) -> usize {
    let gap = |size: usize| (size as f64 / wanted).ln().abs();
    let parts = (batch as f64 / wanted).round().max(1.0) as usize;
    let divisors = (1..=batch.isqrt()).filter(|&size| batch.is_multiple_of(size));
    let close = divisors.flat_map(|size| [size, batch / size]).filter(|&size| gap(size) < 0.34);
    close.min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(batch.div_ceil(parts))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_divide_the_batch_where_they_can() {
        assert_eq!(around(2, 32), [2, 4, 8, 16, 32, 1]);
        assert_eq!(around(4, 100), [4, 10, 20, 50, 100, 2, 1]);
        assert_eq!(around(64, 8), [8, 4, 2]);
    }

    #[test]
    fn every_batch_gets_a_few_distinct_sizes() {
        for (batch, own) in (1..300).flat_map(|batch| (1..=batch).map(move |own| (batch, own))) {
            let sizes = around(own, batch);
            let distinct = std::collections::BTreeSet::from_iter(&sizes);
            assert!(distinct.len() == sizes.len() && sizes.len() < 13, "{sizes:?}");
            assert_eq!((sizes[0], distinct.last()), (own, Some(&&batch)));
        }
    }
}
