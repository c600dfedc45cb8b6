//! Reading and changing a policy's notes.

use crate::{Decision, Event, Note, NoteChange, Notes};
use std::time::Duration;

impl Event {
    /// The note that the policy keeps under this key for the call's volume.
    /// The hook must ask for [`Fact::Notes`](crate::Fact::Notes).
    pub fn volume_note(&self, key: &str) -> Option<&Note> {
        self.notes()?.volume.get(key)
    }

    /// The note that the whole policy keeps under this key. The hook must ask
    /// for [`Fact::SharedNotes`](crate::Fact::SharedNotes).
    pub fn shared_note(&self, key: &str) -> Option<&Note> {
        self.notes()?.shared.get(key)
    }

    /// The sum of all volumes' summed notes with this key. The hook must ask
    /// for [`Fact::SharedNotes`](crate::Fact::SharedNotes).
    pub fn total(&self, key: &str) -> i64 {
        let total = self.notes().and_then(|notes| notes.totals.get(key));
        total.copied().unwrap_or(0)
    }

    fn notes(&self) -> Option<&Notes> {
        self.facts.as_ref()?.notes.as_ref()
    }
}

impl NoteChange {
    /// The key of the note that marks a volume as held, with the cause as its
    /// text. The broker lists such volumes in its status, and counts them. The
    /// note itself holds nothing: the policy rejects the calls.
    pub const HELD_KEY: &'static str = "held";

    /// Sets a note of the call's volume.
    pub fn set(key: impl Into<String>, text: impl Into<String>, keep: Duration) -> Self {
        Self {
            key: key.into(),
            text: text.into(),
            keep_ms: i64::try_from(keep.as_millis()).unwrap_or(i64::MAX),
            ..Self::default()
        }
    }

    /// Clears a note of the call's volume.
    pub fn clear(key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            clear: true,
            ..Self::default()
        }
    }
}

impl Decision {
    /// Changes notes, and nothing else.
    pub fn remember(changes: impl IntoIterator<Item = NoteChange>) -> Self {
        Self {
            notes: changes.into_iter().collect(),
            ..Self::default()
        }
    }
}
