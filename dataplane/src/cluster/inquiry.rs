//! What the link says about one address. No I/O and no clock: time is counted in the prober's rounds.

use blixt_ebpf::Mac;

/// Questions in a row that must go unanswered before an address is free.
const MISSES: u32 = 2;
/// The same once a host has answered for it.
const MISSES_OF_A_HOLDER: u32 = 4;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Inquiry {
    /// The host that has answered for the address or announced it, and has not fallen silent since.
    pub(crate) holder: Option<Mac>,
    /// How many questions that host has answered.
    pub(crate) answers: u32,
    pub(crate) is_free: bool,
    unanswered: u32,
    /// Rounds until the next question.
    pause: u32,
}

impl Inquiry {
    /// Counts a round, and returns whether to ask in it. What the link has said holds for `pause` rounds.
    pub(crate) fn count_round(&mut self, pause: u32) -> bool {
        if self.unanswered >= if self.holder.is_some() { MISSES_OF_A_HOLDER } else { MISSES } {
            *self = Self { is_free: true, pause, ..Self::default() };
        }
        if self.unanswered == 0 && self.pause > 0 {
            self.pause -= 1;
            return false;
        }
        (self.unanswered, self.pause, self.is_free) = (self.unanswered + 1, pause, false);
        true
    }

    /// Notes that a host has answered for the address, or announced it.
    pub(crate) fn hear(&mut self, host: Mac) {
        if self.holder.is_none() && self.unanswered == 0 {
            self.pause = 0;
        }
        self.answers += u32::from(self.unanswered > 0);
        (self.holder, self.unanswered, self.is_free) = (Some(host), 0, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In which of so many rounds it asks.
    fn rounds<const COUNT: usize>(inquiry: &mut Inquiry) -> [u8; COUNT] {
        [(); COUNT].map(|()| inquiry.count_round(3).into())
    }

    #[test]
    fn an_address_is_free_after_two_unanswered_questions() {
        let mut inquiry = Inquiry::default();
        assert_eq!((rounds(&mut inquiry), inquiry.is_free), ([1, 1], false));
        assert_eq!((rounds(&mut inquiry), inquiry.is_free), ([0], true));
    }

    #[test]
    fn a_holder_is_asked_now_and_then_and_given_four_chances() {
        let mut inquiry = Inquiry::default();
        rounds::<1>(&mut inquiry);
        inquiry.hear(Mac([2; 6]));
        assert_eq!(rounds(&mut inquiry), [0, 0, 0, 1, 1, 1, 1]);
        assert_eq!((inquiry.holder, inquiry.answers), (Some(Mac([2; 6])), 1));
        rounds::<1>(&mut inquiry);
        assert_eq!((inquiry.holder, inquiry.is_free), (None, true));
    }

    #[test]
    fn an_announcement_is_checked_at_once() {
        let mut inquiry = Inquiry::default();
        rounds::<3>(&mut inquiry);
        inquiry.hear(Mac([2; 6]));
        assert_eq!((inquiry.is_free, inquiry.answers, rounds(&mut inquiry)), (false, 0, [1]));
    }
}
