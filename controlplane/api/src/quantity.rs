//! Kubernetes quantities, such as `100m`, `1.5Gi` and `1e3`.

use serde_json::Value;

/// A quantity's value, rounded away from zero to a thousandth, as Kubernetes rounds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(i128);

impl Quantity {
    /// Reads a string or a number. `None` if it is no quantity, or has over 30 digits or so.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::parse(text),
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => None,
        }
    }

    /// The value in thousandths.
    pub fn millis(self) -> i128 {
        self.0
    }

    /// The value, rounded up to a whole number.
    pub fn ceil(self) -> i128 {
        self.0.saturating_add(999).div_euclid(1000)
    }

    fn parse(text: &str) -> Option<Self> {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let text = text.strip_prefix(['-', '+']).unwrap_or(text);
        let suffix = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
        let number = text.strip_suffix(suffix)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
        let decimal = decimal.map(|(name, step)| (name, 0, 3 * step));
        let mut suffixes = decimal.chain(binary.map(|(name, step)| (name, 10 * step, 0)));
        let (twos, tens) = match suffixes.find(|(name, ..)| *name == suffix) {
            Some((_, twos, tens)) => (twos, tens),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
        };

        let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
        let (scaled, power) =
            (digits.checked_mul(1 << twos)?, 10_u128.checked_pow(tens.unsigned_abs())?);
        let millis = if tens < 0 { scaled.div_ceil(power) } else { scaled.checked_mul(power)? };
        Some(Self(sign * i128::try_from(millis).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_is_read_exactly() {
        let cases = [
            (json!(2), 2000),
            (json!(0.1), 100),
            (json!("500m"), 500),
            (json!("+.5"), 500),
            (json!("-1k"), -1_000_000),
            (json!("1e3"), 1_000_000),
            (json!("1n"), 1),
            (json!("1.1G"), 1_100_000_000_000),
            (json!("1.5Ki"), 1_536_000),
            (json!("1E"), 10_i128.pow(21)),
        ];
        for (value, millis) in cases {
            assert_eq!(Quantity::from_json(&value), Some(Quantity(millis)), "{value}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", ".", "m", "1.2.3", "1 G", "1GB", "1K", "--1", "1e", "1e99", "1e99999"] {
            assert_eq!(Quantity::from_json(&json!(text)), None, "{text}");
        }
    }
}
