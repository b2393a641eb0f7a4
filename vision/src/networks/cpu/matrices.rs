//! Arithmetic on matrices that lie in slices.

use wide::f32x4;

pub fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

/// Each matrix comes with the distance between its rows, and `from` has the given rows and columns.
pub fn transpose(
    from: &[f32],
    from_stride: usize,
    to: &mut [f32],
    to_stride: usize,
    [rows, columns]: [usize; 2],
) {
    let [tiled_rows, tiled_columns] = [rows / 4 * 4, columns / 4 * 4];
    let mut turn_tile = |row: usize, column: usize| {
        let line = |down: usize| f32x4::from(&from[(row + down) * from_stride + column..][..4]);
        for (across, line) in
            f32x4::transpose([line(0), line(1), line(2), line(3)]).iter().enumerate()
        {
            to[(column + across) * to_stride + row..][..4].copy_from_slice(&line.to_array());
        }
    };
    // Rows that are far apart share a set of the cache, so only four of those are used at a time.
    if from_stride > to_stride {
        for row in (0..tiled_rows).step_by(4) {
            (0..tiled_columns).step_by(4).for_each(|column| turn_tile(row, column));
        }
    } else {
        for column in (0..tiled_columns).step_by(4) {
            (0..tiled_rows).step_by(4).for_each(|row| turn_tile(row, column));
        }
    }
    for row in 0..rows {
        for column in if row < tiled_rows { tiled_columns } else { 0 }..columns {
            to[column * to_stride + row] = from[row * from_stride + column];
        }
    }
}

/// Sets `product` to `left` times `right`, or `adds` that. All are in rows, but `left` may be transposed.
pub fn multiply(
    product: &mut [f32],
    adds: bool,
    (left, is_transposed): (&[f32], bool),
    right: &[f32],
    [rows, depth, columns]: [usize; 3],
) {
    let (product, left, right) =
        (&mut product[..rows * columns], &left[..rows * depth], &right[..depth * columns]);
    let [across, down] = if is_transposed { [rows as isize, 1] } else { [1, depth as isize] };
    let (to, from, width) = (product.as_mut_ptr(), right.as_ptr(), columns as isize);
    // SAFETY: the slices have just been cut to these sizes, which the strides stay within, and `product` is exclusive.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            depth,
            to,
            1,
            width,
            adds,
            left.as_ptr(),
            across,
            down,
            from,
            1,
            width,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
