//! The order in which tasks start, and the cycles among their blockers. Tasks are indices here.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Every task, the most urgent first, and each after its blockers unless they form a cycle.
    pub order: Vec<usize>,
    /// In each, a task is blocked by the next, and the last by the first.
    pub cycles: Vec<Vec<usize>>,
}

/// With one place, the tracker's order holds. With more, the longest chain of dependents goes first,
/// since it decides when the last task ends.
pub fn plan(blockers: &[Vec<usize>], is_parallel: bool) -> Plan {
    let mut dependents = vec![Vec::new(); blockers.len()];
    for (task, blockers) in blockers.iter().enumerate() {
        blockers.iter().for_each(|&blocker| dependents[blocker].push(task));
    }
    let mut chain = vec![0; blockers.len()];
    let mut order = sorted(blockers, &dependents, &chain);
    if is_parallel {
        for &task in order.iter().rev() {
            chain[task] = dependents[task].iter().map(|&it| chain[it] + 1).max().unwrap_or(0);
        }
        order = sorted(blockers, &dependents, &chain);
    }
    let mut is_stuck = vec![true; blockers.len()];
    order.iter().for_each(|&task| is_stuck[task] = false);
    order.extend((0..blockers.len()).filter(|&task| is_stuck[task]));
    Plan { order, cycles: cycles(blockers, &is_stuck) }
}

/// Kahn's algorithm, which leaves out the tasks that are in a cycle or behind one.
fn sorted(blockers: &[Vec<usize>], dependents: &[Vec<usize>], priority: &[usize]) -> Vec<usize> {
    let mut waits_for = Vec::from_iter(blockers.iter().map(Vec::len));
    let ranked = |task: usize| (priority[task], Reverse(task));
    let mut ready =
        BinaryHeap::from_iter((0..blockers.len()).filter(|&it| waits_for[it] == 0).map(ranked));
    let mut order = Vec::new();
    while let Some((_, Reverse(task))) = ready.pop() {
        order.push(task);
        for &dependent in &dependents[task] {
            waits_for[dependent] -= 1;
            ready.extend((waits_for[dependent] == 0).then(|| ranked(dependent)));
        }
    }
    order
}

/// Each stuck task has a stuck blocker, so following those always leads into a cycle.
fn cycles(blockers: &[Vec<usize>], is_stuck: &[bool]) -> Vec<Vec<usize>> {
    let (mut is_seen, mut cycles) = (vec![false; blockers.len()], Vec::new());
    for start in (0..blockers.len()).filter(|&task| is_stuck[task]) {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(task) = next.filter(|&task| !is_seen[task]) {
            is_seen[task] = true;
            path.push(task);
            next = blockers[task].iter().copied().find(|&blocker| is_stuck[blocker]);
        }
        cycles
            .extend(path.iter().position(|&task| Some(task) == next).map(|at| path.split_off(at)));
    }
    cycles
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_longest_chain_goes_first_only_with_several_places() {
        let blockers = [vec![], vec![], vec![1], vec![2]];
        assert_eq!(plan(&blockers, false).order, [0, 1, 2, 3]);
        assert_eq!(plan(&blockers, true).order, [1, 2, 0, 3]);
    }

    #[test]
    fn a_task_behind_a_cycle_is_not_in_it() {
        let blockers = [vec![1], vec![2], vec![1], vec![3], vec![]];
        let expected = Plan { order: vec![4, 0, 1, 2, 3], cycles: vec![vec![1, 2], vec![3]] };
        assert_eq!(plan(&blockers, true), expected);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn every_task_follows_its_blockers_or_a_real_cycle_is_found(
            blockers in vec(vec(0..12usize, 0..2), 12),
            is_parallel: bool,
        ) {
            let Plan { order, cycles } = plan(&blockers, is_parallel);
            let at = |task| order.iter().position(|&it| it == task).unwrap();
            prop_assert_eq!(order.len(), 12);
            let is_sorted = (0..12).all(|task| blockers[task].iter().all(|&it| at(it) < at(task)));
            prop_assert_eq!(is_sorted, cycles.is_empty());
            for cycle in cycles {
                let mut pairs = cycle.iter().zip(cycle.iter().cycle().skip(1));
                prop_assert!(pairs.all(|(task, next)| blockers[*task].contains(next)));
            }
        }
    }
}
