//! The daemon's metrics, as its listener serves them.

use std::collections::BTreeMap;

use model::api::DaemonSettings;

use super::{Port, Sandbox, get, wait_for};

pub struct Exposed(pub Port);

pub struct Scrape(pub String);

pub struct Series<'a> {
    pub name: &'a str,
    pub labels: BTreeMap<&'a str, &'a str>,
    pub value: f64,
}

impl Sandbox {
    #[track_caller]
    pub fn expose(&self) -> Exposed {
        let port = Port::reserve();
        let line = format!("daemon set --metrics 127.0.0.1:{} --format json", port.number);
        assert_eq!(self.run(&line).exits(0).json::<DaemonSettings>().metrics.unwrap().port(), port.number);
        Exposed(port)
    }
}

impl Exposed {
    /// A busy machine may keep a source from answering in time, so it waits for a whole one.
    #[track_caller]
    pub fn scrape(&self) -> Scrape {
        self.scrape_that("every source answers", |_| true)
    }

    #[track_caller]
    pub fn scrape_that(&self, what: &str, holds: impl Fn(&Scrape) -> bool) -> Scrape {
        let is_whole = |scrape: &Scrape| scrape.select("source_up").all(|source| source.value == 1.0);
        wait_for(what, || Some(self.scrape_as_it_is()).filter(is_whole).filter(&holds))
    }

    #[track_caller]
    pub fn scrape_as_it_is(&self) -> Scrape {
        Scrape(get(self.0.number, "/metrics"))
    }
}

impl Scrape {
    /// Their names lack `rollwright_`.
    pub fn series(&self) -> impl Iterator<Item = Series<'_>> {
        self.0.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let (series, value) = line.strip_prefix("rollwright_").unwrap().rsplit_once(' ').unwrap();
            let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
            let labels = labels.split(',').filter_map(|label| label.split_once('='));
            let labels = labels.map(|(name, value)| (name, value.trim_matches('"'))).collect();
            Series { name, labels, value: value.parse().unwrap() }
        })
    }

    /// By a name and labels, such as `slots_ready service=web revision=2`.
    pub fn select(&self, selector: &str) -> impl Iterator<Item = Series<'_>> {
        self.series().filter(move |series| {
            selector.split(' ').all(|word| match word.split_once('=') {
                Some((label, value)) => series.labels.get(label) == Some(&value),
                None => series.name == word,
            })
        })
    }

    /// `None` if there is no such series.
    pub fn sum(&self, selector: &str) -> Option<f64> {
        self.select(selector).map(|series| series.value).reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn has(&self, sums: &[(&str, u32)]) -> &Self {
        for &(selector, sum) in sums {
            assert_eq!(self.sum(selector), Some(sum.into()), "{selector} in:\n{}", self.0);
        }
        self
    }
}
