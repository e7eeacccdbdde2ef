//! Aligned columns.

use super::{Line, Style};

const GAP: usize = 2;

/// Lays out rows under a header, which may be empty. No line ends in padding.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<Line>>) -> Vec<Line> {
    let header: Vec<Line> = header.iter().map(|title| Line::styled(Style::Faint, title)).collect();
    let rows: Vec<Vec<Line>> = (!header.is_empty()).then_some(header).into_iter().chain(rows).collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns).map(widest).collect();
    rows.into_iter().map(|row| lay_out(row, &widths)).collect()
}

fn lay_out(row: Vec<Line>, widths: &[usize]) -> Line {
    let (mut line, mut start) = (Line::default(), 0);
    for (cell, width) in row.into_iter().zip(widths) {
        if cell.width() > 0 {
            let padding = " ".repeat(start - line.width());
            line = line.plain(padding).join(cell);
        }
        start += width + GAP;
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_align_whatever_their_styles_and_no_line_ends_in_spaces() {
        let rows = [
            vec![Line::styled(Style::Good, "wörker"), "".into(), "late".into()],
            vec!["db".into(), 12345.into(), "".into()],
        ];
        let lines: Vec<_> = table(&["NAME", "PID", "NOTE"], rows).iter().map(|l| l.render(false)).collect();
        assert_eq!(lines, ["NAME    PID    NOTE", "wörker         late", "db      12345"]);
    }

    #[test]
    fn a_cell_cannot_start_a_new_row() {
        let lines = table(&[], [vec!["a\nb".into(), "c".into()]]);
        assert_eq!(lines.iter().map(|line| line.render(false)).collect::<Vec<_>>(), [r"a\nb  c"]);
    }
}
