//! From values to places on an axis. A place is in percent, and never off the axis.

/// From zero to a round number, which halves into another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Linear {
    top: f64,
}

impl Linear {
    /// It reaches at least `least`, a positive number, so that noise near zero stays flat.
    pub fn covering(values: impl IntoIterator<Item = f64>, least: f64) -> Self {
        let highest = values.into_iter().filter(|value| value.is_finite()).fold(least, f64::max);
        let decade = 10f64.powf(highest.log10().floor());
        let mut tops = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 10.0].into_iter().map(|multiple| multiple * decade);
        Self { top: tops.find(|&top| top >= highest && top.is_finite()).unwrap_or(highest) }
    }

    pub fn place(self, value: f64) -> f64 {
        percent(value / self.top)
    }

    pub fn ticks(self) -> [f64; 3] {
        [0.0, self.top / 2.0, self.top]
    }
}

/// Whole powers of ten, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logarithmic {
    low: i32,
    high: i32,
}

impl Logarithmic {
    /// A tenth of a millisecond, and about three hours. What lies beyond sits at the edge.
    const POWERS: (f64, f64) = (-1.0, 7.0);
    const MOST_TICKS: usize = 5;

    pub fn covering(values: impl IntoIterator<Item = f64>) -> Self {
        let (least, most) = Self::POWERS;
        let powers = values.into_iter().map(|value| value.log10().clamp(least, most));
        let (low, high) =
            powers.fold((most - 1.0, least), |(low, high), power| (low.min(power), high.max(power)));
        let low = low.floor() as i32;
        Self { low, high: (high.ceil() as i32).max(low + 1) }
    }

    pub fn place(self, value: f64) -> f64 {
        percent((value.log10() - f64::from(self.low)) / f64::from(self.high - self.low))
    }

    pub fn ticks(self) -> impl Iterator<Item = f64> {
        let step = (self.low..=self.high).count().div_ceil(Self::MOST_TICKS);
        (self.low..=self.high).step_by(step).map(|power| 10f64.powi(power))
    }
}

pub fn percent(fraction: f64) -> f64 {
    if fraction.is_nan() { 0.0 } else { (fraction.clamp(0.0, 1.0) * 10_000.0).round() / 100.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ODD: [f64; 7] = [0.0, -1.0, 1e-300, 1e300, f64::MAX, f64::INFINITY, f64::NAN];

    #[test]
    fn a_linear_axis_ends_at_a_round_number() {
        assert_eq!(Linear::covering([], 1.0).ticks(), [0.0, 0.5, 1.0]);
        assert_eq!(Linear::covering([31.0], 1.0).ticks(), [0.0, 20.0, 40.0]);
        assert_eq!(Linear::covering([3.0, 100.0], 1.0).place(100.0), 100.0);
    }

    #[test]
    fn a_logarithmic_axis_spans_whole_decades_with_few_ticks() {
        let ticks =
            |values: &[f64]| Logarithmic::covering(values.iter().copied()).ticks().collect::<Vec<_>>();
        assert_eq!(ticks(&[10.0]), [10.0, 100.0]);
        assert_eq!(ticks(&[2.0, 340.0]), [1.0, 10.0, 100.0, 1000.0]);
        assert_eq!(ticks(&[0.0, 1e30]).len(), 5);
        assert_eq!(Logarithmic::covering([1.0, 100.0]).place(10.0), 50.0);
    }

    #[test]
    fn no_value_leaves_an_axis() {
        for covered in ODD.iter().map(std::slice::from_ref).chain([&[][..], &ODD]) {
            let linear = Linear::covering(covered.iter().copied(), 1.0);
            let logarithmic = Logarithmic::covering(covered.iter().copied());
            assert!(linear.ticks().into_iter().chain(logarithmic.ticks()).all(f64::is_finite), "{covered:?}");
            for place in ODD.into_iter().flat_map(|value| [linear.place(value), logarithmic.place(value)]) {
                assert!((0.0..=100.0).contains(&place), "{covered:?}: {place}");
            }
        }
    }
}
