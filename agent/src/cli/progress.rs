//! Shows a running action: a bar on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Write};

use super::print;
use crate::model::Amount;

const BAR_WIDTH: u64 = 30;
const ERASE_LINE: &str = "\r\x1b[2K";

#[derive(Default)]
pub struct Display {
    step: String,
    tenths: Option<u64>,
    bar_shown: bool,
}

impl Display {
    pub fn show(&mut self, step: &str, amount: Option<Amount>) {
        if step != self.step {
            self.erase_bar();
            print::err(step);
            self.step = step.to_owned();
        }
        let Some(Amount { done, total }) = amount.filter(|amount| amount.total > 0) else { return };
        let share = |whole: u64| done.min(total).saturating_mul(whole) / total;
        if io::stderr().is_terminal() {
            let bar = "#".repeat(share(BAR_WIDTH) as usize);
            let _ = write!(
                io::stderr(),
                "{ERASE_LINE}[{bar:width$}] {done}/{total}",
                width = BAR_WIDTH as usize
            );
            self.bar_shown = true;
        } else if self.tenths.replace(share(10)) != Some(share(10)) {
            print::err(format_args!("{done}/{total}"));
        }
    }

    fn erase_bar(&mut self) {
        if std::mem::take(&mut self.bar_shown) {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.erase_bar();
    }
}
