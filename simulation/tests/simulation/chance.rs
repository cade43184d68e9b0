//! The story's dice. In a run, `rand` gives what the seed says.

use std::time::Duration;

pub fn below(bound: usize) -> usize {
    rand::random_range(0..bound)
}

pub fn one_in(odds: usize) -> bool {
    below(odds) == 0
}

pub fn pick<T: Clone>(choices: &[T]) -> T {
    choices[below(choices.len())].clone()
}

pub fn millis(most: u64) -> Duration {
    Duration::from_millis(rand::random_range(1..=most))
}

pub fn seconds(most: u64) -> Duration {
    millis(most * 1000)
}
