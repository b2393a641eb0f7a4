use super::*;
use crate::types::units::Seconds;

const BALANCED: Objective = Objective::Cost { eta: 0.5 };

/// Runs a search against a curve from limit to (seconds per sample, watts).
fn search(
    range: (f64, f64),
    objective: Objective,
    curve: impl Fn(f64) -> (f64, f64),
) -> (f64, Vec<f64>) {
    let search = PowerSearch::new(Watts(range.0), Watts(range.1), 1, objective);
    let mut windows: Vec<WindowRecord> = Vec::new();
    loop {
        let limit = match search.next(&windows) {
            Next::Keep(limit) => {
                return (
                    limit.0,
                    windows.iter().filter_map(|w| w.setting.limit).map(|w| w.0).collect(),
                );
            }
            Next::Measure(limit) => limit,
        };
        let (time, draw) = curve(limit.0);
        let usage = Usage::at(Watts(draw), Seconds(time));
        windows.push(WindowRecord {
            setting: crate::types::setting::Setting::at(limit),
            usage,
            samples: 1,
            ..WindowRecord::blank(1, 1)
        });
        assert!(windows.len() <= MOST_VISITS + 1, "the search does not end");
    }
}

/// Free down to `knee` watts, then slower in proportion.
fn knee_at(knee: f64) -> impl Fn(f64) -> (f64, f64) {
    move |limit| ((knee / limit).max(1.0), limit)
}

#[test]
fn limits_stay_within_the_range() {
    let limits = PowerSearch::new(Watts(100.0), Watts(260.0), 1, BALANCED).limits;
    assert_eq!(limits, [260.0, 235.0, 210.0, 185.0, 160.0, 135.0, 110.0, 100.0].map(Watts));
}

#[test]
fn limits_above_the_draw_are_skipped() {
    let (_, tried) = search((200.0, 700.0), BALANCED, |limit| {
        ((300.0 / limit).max(1.0).sqrt(), limit.min(300.0))
    });
    assert!(tried.iter().all(|&limit| limit == 700.0 || limit < 325.0), "{tried:?}");
}

#[test]
fn a_draw_below_every_limit_needs_one_window() {
    assert_eq!(search((200.0, 700.0), BALANCED, |_| (1.0, 150.0)), (700.0, vec![700.0]));
}

#[test]
fn the_limit_found_is_kept_when_nothing_beats_it() {
    assert_eq!(search((100.0, 250.0), BALANCED, knee_at(250.0)).0, 250.0);
    let no_better = |limit: f64| (500.0 / (limit + 250.0), limit);
    assert_eq!(search((100.0, 250.0), BALANCED, no_better).0, 250.0);
}

#[test]
fn a_knee_is_found_to_within_one_step() {
    let (kept, _) = search((200.0, 700.0), BALANCED, knee_at(400.0));
    assert!((375.0..=450.0).contains(&kept), "{kept}");
}

#[test]
fn least_energy_stays_within_the_slowdown() {
    let curve = |limit: f64| ((700.0 / limit).powf(0.3), limit);
    let (kept, _) = search((200.0, 700.0), Objective::LeastEnergy { max_slowdown: 1.1 }, curve);
    assert!(curve(kept).0 <= 1.1 && kept <= 550.0, "{kept}");
}

#[test]
fn time_alone_tries_no_lower_limit() {
    assert_eq!(
        search((100.0, 250.0), Objective::Cost { eta: 0.0 }, knee_at(150.0)),
        (250.0, vec![250.0])
    );
}
