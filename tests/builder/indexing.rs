//! Indexing. The expected values are NumPy's, but for positions that are out of range.

use hlostream::builder::{Index, Value};

use crate::support::Case;

fn backward() -> Index {
    Index::slice(None, None, -1)
}

fn step(start: isize, step: isize) -> Index {
    Index::slice(Some(start), None, step)
}

fn positions(case: &mut Case) -> [Value; 3] {
    [case.input(&[2], [1, 0]), case.input(&[2, 1], [3i64, -4]), case.input(&[], [-2])]
}

#[test]
fn integers_and_ranges_select() {
    let mut case = Case::new(1);
    let x = case.input(&[2, 3, 4], 0..24);
    case.expect(x.at(-1), &[3, 4], [12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23]);
    case.expect(x.at((1, 2, 3)), &[], [23]);
    case.expect(x.at((.., 1.., ..-2)), &[2, 2, 2], [4, 5, 8, 9, 16, 17, 20, 21]);
    case.expect(x.at((0, 1..99, 2)), &[2], [6, 10]);
    case.expect(x.at((5.., 0)), &[0, 4], [0; 0]);
    case.expect(x.at((Index::ellipsis(), 1)), &[2, 3], [1, 5, 9, 13, 17, 21]);
    case.expect(x.at((0, Index::new_axis(), 1)), &[1, 4], [4, 5, 6, 7]);
    case.expect(x.at((1, backward(), step(1, 2))), &[3, 2], [21, 23, 17, 19, 13, 15]);
    case.expect(x.at((0, 0, step(-2, -2))), &[2], [2, 0]);
    case.expect(x.at((0, 0, step(9, -3))), &[2], [3, 0]);
    case.expect(x.at((0, 0, step(-9, -1))), &[0], [0; 0]);
    case.check();
}

#[test]
fn tensors_pick() {
    let mut case = Case::new(1);
    let x = case.input(&[2, 3, 4], 0..24);
    let [rows, columns, one] = positions(&mut case);
    case.expect(x.at((&rows, 0)), &[2, 4], [12, 13, 14, 15, 0, 1, 2, 3]);
    case.expect(x.at((.., &one)), &[2, 4], [4, 5, 6, 7, 16, 17, 18, 19]);
    case.expect(x.at((.., &rows, &columns)), &[2, 2, 2], [7, 3, 4, 0, 19, 15, 16, 12]);
    case.expect(x.at((&rows, 1.., &columns)), &[2, 2, 2], [19, 23, 7, 11, 16, 20, 4, 8]);
    case.expect(x.at((1, .., &rows)), &[2, 3], [13, 17, 21, 12, 16, 20]);
    case.expect(x.at((backward(), &rows, Index::new_axis(), 2)), &[2, 2, 1], [18, 6, 14, 2]);
    case.expect(x.at((.., &rows, Index::ellipsis(), &rows)), &[2, 2], [5, 17, 0, 12]);
    case.expect(x.at(0).take(&rows, -1), &[3, 2], [1, 0, 5, 4, 9, 8]);
    case.expect(x.at((0, ..2)).take_along(&columns, 1), &[2, 1], [3, 4]);
    case.check();
}

#[test]
fn parts_are_updated() {
    let mut case = Case::new(1);
    let m = case.input(&[3, 4], 0..12);
    let [rows, columns, one] = positions(&mut case);
    case.expect(m.set(1, -1), &[3, 4], [0, 1, 2, 3, -1, -1, -1, -1, 8, 9, 10, 11]);
    case.expect(m.set((1.., 2..), &rows), &[3, 4], [0, 1, 2, 3, 4, 5, 1, 0, 8, 9, 1, 0]);
    case.expect(
        m.set((backward(), step(3, -2)), &rows),
        &[3, 4],
        [0, 0, 2, 1, 4, 0, 6, 1, 8, 0, 10, 1],
    );
    case.expect(m.set((.., &one), 50), &[3, 4], [0, 1, 50, 3, 4, 5, 50, 7, 8, 9, 50, 11]);
    case.expect(
        m.set((&rows, &columns), &rows * 70),
        &[3, 4],
        [0, 1, 2, 0, 70, 5, 6, 70, 8, 9, 10, 11],
    );
    case.expect(m.add_at((1, 1..), 100), &[3, 4], [0, 1, 2, 3, 4, 105, 106, 107, 8, 9, 10, 11]);
    case.expect(m.add_at(&one, 100), &[3, 4], [0, 1, 2, 3, 104, 105, 106, 107, 8, 9, 10, 11]);
    case.expect(
        m.add_at((rows.clip(0, 0), 1..), 100),
        &[3, 4],
        [0, 201, 202, 203, 4, 5, 6, 7, 8, 9, 10, 11],
    );
    case.check();
}

#[test]
fn positions_out_of_range_move_to_the_nearest_end() {
    let mut case = Case::new(1);
    let x = case.input(&[3], 0..3);
    let far = case.input(&[2], [-100, 100]);
    case.expect(x.at(&far), &[2], [0, 2]);
    case.expect(x.add_at(&far, 10), &[3], [10, 1, 12]);
    case.expect(x.at(case.builder.constant(u64::MAX - 1)), &[], [2]);
    case.check();
}

#[test]
fn dynamic_slices_start_where_they_fit() {
    let mut case = Case::new(1);
    let x = case.input(&[2, 4], 0..8);
    let [inside, below, above] = [1, -2, 9].map(|start| case.input(&[], [start]));
    case.expect(x.dynamic_slice(&inside, 2, 1), &[2, 2], [1, 2, 5, 6]);
    case.expect(x.dynamic_slice(&below, 1, 0), &[1, 4], [0, 1, 2, 3]);
    case.expect(x.dynamic_slice(&above, 3, -1), &[2, 3], [1, 2, 3, 5, 6, 7]);
    let pair = case.input(&[2], [8, 9]);
    case.expect(x.dynamic_update_slice(&inside, &pair, 1), &[2, 4], [0, 8, 9, 3, 4, 8, 9, 7]);
    case.expect(x.dynamic_update_slice(&above, &pair, 1), &[2, 4], [0, 1, 8, 9, 4, 5, 8, 9]);
    case.expect(x.dynamic_update_slice(1, 0, 0), &[2, 4], [0, 1, 2, 3, 0, 0, 0, 0]);
    case.check();
}
