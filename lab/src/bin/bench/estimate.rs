//! A median with its confidence interval, which assumes nothing about the noise.

use std::fmt;

pub(crate) struct Estimate {
    pub(crate) median: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Estimate {
    /// Each sample lies below the true median with even odds. So the interval leaves out as many at
    /// each end as fair coin tosses would fall short of once in forty times.
    pub(crate) fn of(samples: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted: Vec<f64> = samples.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let count = u16::try_from(sorted.len()).expect("rounds are limited");
        let (mut left_out, mut exactly) = (0, 0.5_f64.powi(count.into()));
        let mut at_most = exactly;
        for heads in 1..count {
            exactly *= f64::from(count - heads + 1) / f64::from(heads);
            at_most += exactly;
            if at_most > 0.025 {
                break;
            }
            left_out += 1;
        }
        let last = sorted.len() - 1;
        Self {
            median: f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]),
            low: sorted[left_out],
            high: sorted[last - left_out],
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { median, low, high }, digits) = (self, f.precision().unwrap_or(0));
        write!(f, "{median:.digits$} ({low:.digits$} to {high:.digits$})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_those_of_the_sign_test() {
        let of = |count: u16| format!("{:.1}", Estimate::of((1..=count).rev().map(f64::from)));
        assert_eq!(of(10), "5.5 (2.0 to 9.0)");
        assert_eq!(of(31), "16.0 (10.0 to 22.0)");
    }
}
