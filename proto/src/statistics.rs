//! What a sample says of the whole.

use serde::Serialize;

/// The normal quantile for 95%, on both sides.
pub const Z95: f64 = 1.96;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { estimate: change(self.estimate), low: change(self.low), high: change(self.high) }
    }
}

/// Wilson's interval for a share. With nothing to go by, it is all of 0 to 1.
pub fn share(hits: usize, of: usize, z: f64) -> Interval {
    if of == 0 {
        return Interval { estimate: 0.0, low: 0.0, high: 1.0 };
    }
    let (estimate, weight) = (hits as f64 / of as f64, z * z / of as f64);
    let half = (weight * estimate * (1.0 - estimate) + weight * weight / 4.0).sqrt();
    let bound = |side: f64| ((estimate + weight / 2.0 + side * half) / (1.0 + weight)).clamp(0.0, 1.0);
    Interval { estimate, low: bound(-1.0), high: bound(1.0) }
}

/// Student's 95% interval for the mean of `further` more values, which may be infinitely many. It needs two values.
pub fn mean(values: &[f64], further: f64) -> Option<Interval> {
    let (count, freedom) = (values.len() as f64, values.len().checked_sub(1).filter(|freedom| *freedom > 0)?);
    let estimate = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - estimate).powi(2)).sum::<f64>() / freedom as f64;
    // Past three degrees of freedom, this series is within 1% of the quantile.
    let series = Z95 + 2.4 / freedom as f64 + 3.3 / (freedom as f64).powi(2);
    let t = [12.71, 4.30, 3.18].get(freedom - 1).copied().unwrap_or(series);
    let half = t * (variance * (1.0 / count + 1.0 / further.max(1.0))).sqrt();
    Some(Interval { estimate, low: estimate - half, high: estimate + half })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_tables() {
        let rounded = |it: Interval| [it.estimate, it.low, it.high].map(|value| (value * 100.0).round() / 100.0);
        assert_eq!(rounded(share(8, 10, Z95)), [0.8, 0.49, 0.94]);
        assert_eq!(rounded(share(0, 10, Z95)), [0.0, 0.0, 0.28]);
        assert_eq!(mean(&[1.0, 2.0, 3.0, 4.0, 5.0], f64::INFINITY).map(rounded), Some([3.0, 1.04, 4.96]));
        assert_eq!(mean(&[1.0], 5.0), None);
    }
}
