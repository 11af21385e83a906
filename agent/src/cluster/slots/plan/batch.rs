//! How much moves at once.
//!
//! While a slot has keys on both sides, commands with several keys get TRYAGAIN. So slots share a
//! batch only if one pipeline carries them all, each in a single MIGRATE.

pub const SLOTS: usize = 128;
/// MIGRATE blocks the source and copies its keys in memory.
pub const BYTES: u64 = 4 << 20;
/// The names that the sidecar holds at a time.
pub const NAME_BYTES: u64 = 512 << 10;
/// The size of the first listing, when nothing is known about the keys yet.
pub const FIRST_KEYS: u64 = 32;
const KEYS: u64 = 2048;

/// A slot's keys, and the size of those that were listed.
#[derive(Clone, Copy)]
pub struct Weight {
    pub keys: u64,
    pub listed: u64,
    pub listed_bytes: u64,
}

/// How many of the first `sizes` stay within `limit` together. The first counts whatever its size.
pub fn fitting(sizes: impl Iterator<Item = u64>, limit: u64) -> usize {
    let mut sum = 0_u64;
    let fits = |(index, size): &(usize, u64)| {
        sum = sum.saturating_add(*size);
        *index == 0 || sum <= limit
    };
    sizes.enumerate().take_while(fits).count()
}

/// How many of the first slots make a batch, and an estimate of their bytes.
pub fn cut(slots: &[Weight]) -> (usize, u64) {
    let known = |slot: &Weight| if slot.listed < slot.keys { u64::MAX } else { slot.listed_bytes };
    let length = fitting(slots.iter().map(known), BYTES);
    let estimate = |slot: &Weight| slot.listed_bytes.saturating_mul(slot.keys) / slot.listed.max(1);
    (length, slots[..length].iter().map(estimate).sum())
}

/// How many keys to list next, after a listing of `keys` with these sizes.
pub fn next_limit(limit: u64, keys: u64, bytes: u64, name_bytes: u64) -> u64 {
    if keys == 0 {
        return limit;
    }
    let by_size = (BYTES * keys / bytes.max(1)).min(NAME_BYTES * keys / name_bytes.max(1));
    by_size.clamp(1, KEYS.min(limit * 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_share_a_batch_only_if_one_pipeline_carries_them_whole() {
        let whole = |bytes| Weight { keys: 2, listed: 2, listed_bytes: bytes };
        let partly = Weight { keys: 3000, listed: 30, listed_bytes: 100 };
        let empty = Weight { keys: 0, listed: 0, listed_bytes: 0 };
        for (slots, expected) in [
            (vec![], (0, 0)),
            (vec![whole(1), empty, whole(2)], (3, 3)),
            (vec![whole(BYTES - 1), whole(1), whole(1)], (2, BYTES)),
            (vec![whole(9 * BYTES), empty], (1, 9 * BYTES)),
            (vec![whole(1), partly, whole(1)], (1, 1)),
            (vec![partly, whole(1)], (1, 10_000)),
        ] {
            assert_eq!(cut(&slots), expected);
        }
    }

    #[test]
    fn a_listing_grows_by_steps_and_shrinks_at_once() {
        for (limit, keys, bytes, name_bytes, expected) in [
            (32, 0, 0, 0, 32),
            (32, 32, 3200, 320, 128),
            (1024, 32, 3200, 320, KEYS),
            (KEYS, 8, 8 << 20, 80, 4),
            (KEYS, 4, 1 << 20, 1 << 20, 2),
            (KEYS, 1, 1 << 29, 1 << 29, 1),
        ] {
            assert_eq!(next_limit(limit, keys, bytes, name_bytes), expected);
        }
    }
}
