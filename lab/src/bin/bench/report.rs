//! Where figures go: Markdown on standard output, medians in a JSON file, and a chart.

use std::{fmt, fs, path::PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    chart::{Chart, Panel},
    estimate::{Estimate, grouped},
    table::Table,
};

/// What a figure, usually a ratio, is meant to be.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

impl Goal {
    /// A goal is met or missed only if the whole interval is on one side of it.
    fn verdict(self, measured: Estimate) -> &'static str {
        let holds = |value| match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
        };
        match [measured.low, measured.high].map(holds) {
            [true, true] => "met",
            [false, false] => "missed",
            _ => "inconclusive",
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AtLeast(bound) => write!(f, "at least {}", grouped(bound, 2)),
            Self::AtMost(bound) => write!(f, "at most {}", grouped(bound, 2)),
        }
    }
}

pub(crate) struct Report {
    output: PathBuf,
    figures: Value,
    targets: Vec<[String; 4]>,
    panels: Vec<Panel>,
}

impl Report {
    pub(crate) fn new(output: PathBuf) -> Result<Self> {
        let made = output.parent().map(fs::create_dir_all).transpose();
        made.with_context(|| format!("making the folder of {}", output.display()))?;
        Ok(Self { output, figures: json!({}), targets: Vec::new(), panels: Vec::new() })
    }

    /// Prints a table under a heading, with a sentence on what it shows.
    #[expect(clippy::unused_self, reason = "benchmarks report in one way, wherever it goes")]
    pub(crate) fn section(&mut self, title: &str, caption: &str, table: &Table) {
        if table.has_rows() {
            println!("### {title}\n\n{caption}\n\n{table}");
        }
    }

    /// Writes a figure at once, so that a benchmark that fails takes no other's with it.
    pub(crate) fn record(
        &mut self,
        work: &str,
        system: &str,
        median: impl Serialize,
    ) -> Result<()> {
        self.figures[work][system] = json!(median);
        fs::write(&self.output, format!("{:#}\n", self.figures))
            .with_context(|| format!("writing {}", self.output.display()))
    }

    /// Adds a row to the closing table of targets.
    pub(crate) fn compare_with_goal(&mut self, what: &str, measured: Estimate, goal: Goal) {
        let verdict = goal.verdict(measured).into();
        self.targets.push([what.into(), goal.to_string(), format!("{measured:.2}"), verdict]);
    }

    pub(crate) fn draw(&mut self, panel: Panel) {
        if !panel.bars.is_empty() {
            self.panels.push(panel);
        }
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let mut table = Table::new(["Figure", "Target", "Measured", "Verdict"]);
        self.targets.drain(..).for_each(|row| table.row(row));
        self.section("Targets", "A target inside the interval is inconclusive.", &table);
        if !self.panels.is_empty() {
            let path = self.output.with_extension("svg");
            fs::write(&path, Chart(&self.panels).to_string())
                .with_context(|| format!("writing {}", path.display()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_inside_the_interval_is_inconclusive() {
        let measured = Estimate { median: 2.0, low: 1.5, high: 2.5 };
        let verdicts =
            |goal: fn(f64) -> Goal| [1.0, 1.6, 2.4, 3.0].map(|it| goal(it).verdict(measured));
        assert_eq!(verdicts(Goal::AtLeast), ["met", "inconclusive", "inconclusive", "missed"]);
        assert_eq!(verdicts(Goal::AtMost), ["missed", "inconclusive", "inconclusive", "met"]);
    }
}
