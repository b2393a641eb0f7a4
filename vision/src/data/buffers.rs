//! Memory for batches, used again and again. The allocator would hand blocks this large back to the
//! system, and every page of the next batch would then fault.

use std::sync::{Arc, Mutex, PoisonError};

use burn::tensor::{AllocationProperty, Bytes};

/// Holds no more buffers than were ever in use at once.
#[derive(Clone, Default)]
pub struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

struct Loan {
    values: Vec<u8>,
    home: Buffers,
}

impl Buffers {
    /// What `fill` pushes, in a buffer that comes back when burn is done with it.
    pub fn lend(&self, length: usize, fill: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let spare = self.0.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut values = spare.unwrap_or_default();
        values.clear();
        values.reserve_exact(length);
        fill(&mut values);
        let loan = Loan { values, home: self.clone() };
        Bytes::from_shared(bytes::Bytes::from_owner(loan), AllocationProperty::Native)
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.values
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let values = std::mem::take(&mut self.values);
        self.home.0.lock().unwrap_or_else(PoisonError::into_inner).push(values);
    }
}
