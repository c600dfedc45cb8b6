//! The Rust SDK for csiward policies.
//!
//! A policy is a function from an [`Event`] to a [`Decision`]. Implement
//! [`Policy`], name the type in [`register!`], and build the crate as a `cdylib`
//! for `wasm32-unknown-unknown`.
#![warn(missing_docs)]

#[allow(missing_docs)]
#[rustfmt::skip]
mod abi;
mod code;
mod duration;
mod flags;
#[doc(hidden)]
#[cfg(target_arch = "wasm32")]
pub mod guest;
pub mod method;
mod notes;
mod settings;
mod size;
mod values;

pub use abi::*;
pub use flags::split_flags;
pub use regex_lite::Regex;
pub use settings::Settings;
pub use size::parse_size;

use std::ops::{Deref, DerefMut};

/// Decides what happens around CSI calls.
pub trait Policy: Sized + 'static {
    /// Reads the settings and says which events the policy wants.
    fn configure(setup: &mut Setup) -> (Self, Manifest);

    /// Answers one event; `None` lets the call go on. It must keep no state
    /// between calls: the broker runs several copies of a policy, and replaces
    /// them at any time. Notes are its memory.
    fn decide(&self, event: &Event) -> Option<Decision>;
}

/// What a policy is told when it loads. It has the methods of [`Settings`].
pub struct Setup {
    settings: Settings,
    /// Whether events can carry mount facts.
    pub sees_mounts: bool,
}

impl Deref for Setup {
    type Target = Settings;
    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl DerefMut for Setup {
    fn deref_mut(&mut self) -> &mut Settings {
        &mut self.settings
    }
}

/// Configures a `P`, and completes its manifest with the settings that it read
/// and the problems in them. The module's export calls it, and so can a test.
pub fn configure<P: Policy>(config: &Config) -> (P, Manifest) {
    let mut setup = Setup {
        settings: Settings::parse(config),
        sees_mounts: config.sees_mounts,
    };
    let (policy, mut manifest) = P::configure(&mut setup);
    let (settings, problems) = setup.settings.into_report();
    manifest.settings = settings;
    manifest.problems.extend(problems);
    (policy, manifest)
}

/// Writes a line to the broker's log. `println!` writes nowhere on this target.
pub fn log(line: &str) {
    #[cfg(target_arch = "wasm32")]
    guest::log(line);
    #[cfg(not(target_arch = "wasm32"))]
    eprintln!("{line}");
}

/// Makes the crate a module that runs the given [`Policy`].
#[macro_export]
macro_rules! register {
    ($policy:ty) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn csiward_abi_v1() {}

            #[unsafe(export_name = "configure")]
            extern "C" fn export_configure(size: usize) {
                $crate::guest::configure::<$policy>(size)
            }

            #[unsafe(export_name = "decide")]
            extern "C" fn export_decide(size: usize) {
                $crate::guest::decide::<$policy>(size)
            }
        };

        // Keeps the policy from being dead code in a native `cargo test`.
        #[cfg(not(target_arch = "wasm32"))]
        const _: fn(&$crate::Config) -> ($policy, $crate::Manifest) = $crate::configure::<$policy>;
    };
}

impl Decision {
    /// Logs and counts a finding, and changes nothing.
    pub fn report(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            ..Self::default()
        }
    }

    /// Ends a call before it reaches the driver.
    pub fn reject(code: Code, reason: impl Into<String>) -> Self {
        Self {
            reject: error(code),
            ..Self::report(reason)
        }
    }

    /// Turns the driver's OK into an error.
    pub fn fail(code: Code, reason: impl Into<String>) -> Self {
        Self {
            fail: error(code),
            ..Self::report(reason)
        }
    }

    /// Gives the caller another code than the driver's.
    pub fn replace_error(code: Code, reason: impl Into<String>) -> Self {
        Self {
            replace_error: error(code),
            ..Self::report(reason)
        }
    }

    /// Names the decision's ground. Without one it is an order.
    #[must_use]
    pub fn on(mut self, ground: Ground) -> Self {
        self.set_ground(ground);
        self
    }
}

fn error(code: Code) -> Option<Error> {
    Some(Error {
        code: code.into(),
        message: String::new(),
    })
}

impl AccessMode {
    /// Whether the mode allows no writer.
    pub fn reader_only(self) -> bool {
        matches!(self, Self::SingleNodeReaderOnly | Self::MultiNodeReaderOnly)
    }
}
