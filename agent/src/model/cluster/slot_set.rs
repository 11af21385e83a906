//! Sets of hash slots.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::address::stored_as_text;

pub type Slot = u16;

pub const SLOT_COUNT: usize = 16384;
const LAST_SLOT: Slot = 16383;

/// Written as `0-99,200`. It holds ranges, not bits: a survey has one for each pair of nodes.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct SlotSet {
    /// First and last, ascending, with a gap between neighbours.
    ranges: Vec<(Slot, Slot)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a slot or a range of slots from 0 to 16383")]
pub struct BadSlots(pub String);

impl SlotSet {
    pub fn all() -> Self {
        Self { ranges: vec![(0, LAST_SLOT)] }
    }

    /// Part `index` of `parts` consecutive ranges whose sizes differ by one at most.
    pub fn even_share(index: usize, parts: usize) -> Self {
        if index >= parts {
            return Self::default();
        }
        let edge = |part: usize| ((part * SLOT_COUNT + parts / 2) / parts) as Slot;
        (edge(index)..edge(index + 1)).collect()
    }

    /// The ranges may overlap and come in any order. What lies past the last slot is left out.
    pub fn from_ranges(ranges: impl IntoIterator<Item = RangeInclusive<Slot>>) -> Self {
        let bounded = ranges.into_iter().map(|range| (*range.start(), LAST_SLOT.min(*range.end())));
        let mut ranges: Vec<_> = bounded.filter(|(first, last)| first <= last).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1 + 1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        ranges.shrink_to_fit();
        Self { ranges }
    }

    pub fn len(&self) -> usize {
        self.ranges().map(|range| range.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn contains(&self, slot: Slot) -> bool {
        let index = self.ranges.partition_point(|&(_, last)| last < slot);
        self.ranges.get(index).is_some_and(|&(first, _)| first <= slot)
    }

    /// In ascending order.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = RangeInclusive<Slot>> {
        self.ranges.iter().map(|&(first, last)| first..=last)
    }

    /// In ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Slot> {
        self.ranges().flatten()
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges(self.ranges().chain(other.ranges()))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.difference(&other.complement())
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    /// Every slot that is not in this set.
    pub fn complement(&self) -> Self {
        let mut ranges = Vec::new();
        let mut next = 0;
        for &(first, last) in &self.ranges {
            if first > next {
                ranges.push((next, first - 1));
            }
            next = last + 1;
        }
        if next <= LAST_SLOT {
            ranges.push((next, LAST_SLOT));
        }
        Self { ranges }
    }
}

pub(super) fn parse_slot(text: &str) -> Result<Slot, BadSlots> {
    text.parse().ok().filter(|&slot| slot <= LAST_SLOT).ok_or_else(|| BadSlots(text.to_owned()))
}

/// Reads `7` or `0-99`.
pub(super) fn parse_range(text: &str) -> Result<RangeInclusive<Slot>, BadSlots> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (parse_slot(first), parse_slot(last)) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err(BadSlots(text.to_owned())),
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        Self::from_ranges(slots.into_iter().map(|slot| slot..=slot))
    }
}

impl FromStr for SlotSet {
    type Err = BadSlots;

    fn from_str(text: &str) -> Result<Self, BadSlots> {
        let words = text.split([',', ' ']).filter(|word| !word.is_empty());
        Ok(Self::from_ranges(words.map(parse_range).collect::<Result<Vec<_>, _>>()?))
    }
}

impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (first, last)) in self.ranges.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if first != last {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

stored_as_text!(SlotSet);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::model::cluster::seeded;

    fn sets() -> impl Strategy<Value = SlotSet> {
        let start = prop_oneof![0..60u16, 16340..16384u16];
        let range = (start, 0..20u16).prop_map(|(first, more)| first..=first + more);
        prop::collection::vec(range, 0..6).prop_map(SlotSet::from_ranges)
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn behaves_as_a_set_of_numbers(a in sets(), b in sets(), slot in 0..90u16) {
            let plain = |set: &SlotSet| set.iter().collect::<BTreeSet<_>>();
            let (x, y) = (plain(&a), plain(&b));
            prop_assert_eq!(a.union(&b), (&x | &y).into_iter().collect());
            prop_assert_eq!(a.intersection(&b), (&x & &y).into_iter().collect());
            prop_assert_eq!(a.difference(&b), (&x - &y).into_iter().collect());
            prop_assert_eq!((a.len(), a.contains(slot)), (x.len(), x.contains(&slot)));
            prop_assert_eq!(a.to_string().parse(), Ok(a));
        }
    }

    #[test]
    fn even_shares_cover_every_slot_once() {
        assert_eq!(SlotSet::even_share(1, 3).to_string(), "5461-10922");
        for parts in [1, 2, 3, 5, 7, 100] {
            let shares: Vec<_> = (0..parts).map(|part| SlotSet::even_share(part, parts)).collect();
            assert!(shares.iter().all(|share| share.len().abs_diff(SLOT_COUNT / parts) <= 1));
            assert_eq!(shares.iter().map(SlotSet::len).sum::<usize>(), SLOT_COUNT);
            assert_eq!(
                SlotSet::from_ranges(shares.iter().flat_map(SlotSet::ranges)),
                SlotSet::all()
            );
        }
    }

    #[test]
    fn bad_ranges_are_refused() {
        for text in ["16384", "5-4", "-1", "1-", "a", "1-2-3"] {
            assert_eq!(text.parse::<SlotSet>(), Err(BadSlots(text.into())));
        }
    }
}
