//! The memory pool from which the operators of all statements reserve.

use std::fmt;

use datafusion_common::{DataFusionError, Result, human_readable_size};
use datafusion_execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use parking_lot::Mutex;

/// A reservation of up to this size may use the last sixteenth of the pool, so that a large statement cannot starve
/// small ones.
const SMALL_BYTES: usize = 1 << 20;
/// A reservation of up to this size is always granted. DataFusion's operators can force the pool over its size with
/// `grow`, which must not fail an operator whose state is as small as its own unaccounted overhead.
const NEGLIGIBLE_BYTES: usize = 64 << 10;

/// Operators that can spill share a third of the pool equally. The rest is for those that cannot, such as a sort's
/// merge, which can need twice the sort's own share.
#[derive(Debug)]
pub struct SkepMemoryPool {
    size: usize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    reserved: usize,
    spillable_count: usize,
}

impl SkepMemoryPool {
    pub fn new(size: usize) -> Self {
        Self { size, state: Mutex::default() }
    }
}

impl fmt::Display for SkepMemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a budget of {}", human_readable_size(self.size))
    }
}

impl MemoryPool for SkepMemoryPool {
    fn name(&self) -> &str {
        "budget"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.state.lock().spillable_count += usize::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.state.lock().spillable_count -= usize::from(consumer.can_spill());
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        self.state.lock().reserved += additional;
    }

    fn shrink(&self, _: &MemoryReservation, released: usize) {
        self.state.lock().reserved -= released;
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let (mut state, requested) = (self.state.lock(), reservation.size() + additional);
        let is_small = requested <= SMALL_BYTES;
        let exceeds_fair_share =
            reservation.consumer().can_spill() && !is_small && requested > self.size / 3 / state.spillable_count.max(1);
        let exceeds_size = state.reserved + additional > if is_small { self.size } else { self.size / 16 * 15 };
        if requested > NEGLIGIBLE_BYTES && (exceeds_fair_share || exceeds_size) {
            let (name, requested, reserved) =
                (reservation.consumer().name(), human_readable_size(requested), human_readable_size(state.reserved));
            return Err(DataFusionError::ResourcesExhausted(format!(
                "{name} needs {requested}, and {reserved} of {self} is taken"
            )));
        }
        state.reserved += additional;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.state.lock().reserved
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.size)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_overcommitted_pool_grants_only_negligible_reservations() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SkepMemoryPool::new(8 << 20));
        let forced = MemoryConsumer::new("forced").register(&pool);
        forced.grow(9 << 20);
        let count = MemoryConsumer::new("count").register(&pool);
        count.try_grow(72).unwrap();
        count.try_grow(NEGLIGIBLE_BYTES).unwrap_err();
    }
}
