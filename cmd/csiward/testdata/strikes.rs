//! The policy of notes_test.go, in Rust.

use csiward::{Code, Decision, Event, Fact, Hook, Manifest, NoteChange, Policy, Setup, method};
use std::time::Duration;

csiward::register!(Strikes);

struct Strikes;

impl Policy for Strikes {
    fn configure(_: &mut Setup) -> (Self, Manifest) {
        let hook = Hook {
            methods: vec![method::NODE_PUBLISH_VOLUME.into()],
            before: true,
            after_success: true,
            after_failure: true,
            facts: vec![Fact::Notes.into()],
            ..Hook::default()
        };
        let manifest = Manifest {
            hooks: vec![hook],
            ..Manifest::default()
        };
        (Self, manifest)
    }

    fn decide(&self, event: &Event) -> Option<Decision> {
        let failures = event.volume_note("failures").map_or(0, |note| note.number);
        match &event.outcome {
            None if failures >= 3 => Some(Decision::reject(Code::Unavailable, "three failures")),
            None => None,
            Some(outcome) if outcome.code() == Code::Ok => {
                Some(Decision::remember([NoteChange::clear("failures")]))
            }
            Some(_) => Some(Decision::remember([NoteChange {
                number: failures + 1,
                ..NoteChange::set("failures", "", Duration::from_secs(3600))
            }])),
        }
    }
}
