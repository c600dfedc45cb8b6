//! The module's side of the Wasm ABI, for `register!` alone.

use crate::{Config, Event, Policy};
use prost::Message;
use std::{any::Any, cell::OnceCell, panic};

mod host {
    #[link(wasm_import_module = "csiward")]
    unsafe extern "C" {
        pub fn read_input(buffer: *mut u8, size: usize);
        pub fn write_output(buffer: *const u8, size: usize);
        pub fn log(line: *const u8, size: usize);
    }

    #[link(wasm_import_module = "wasi_snapshot_preview1")]
    unsafe extern "C" {
        pub fn fd_write(fd: u32, vectors: *const Vector, count: usize, written: *mut usize) -> u32;
    }

    #[repr(C)]
    pub struct Vector(pub *const u8, pub usize);
}

thread_local! {
    static POLICY: OnceCell<Box<dyn Any>> = const { OnceCell::new() };
}

pub fn configure<P: Policy>(size: usize) {
    panic::set_hook(Box::new(report_panic));
    let (policy, manifest) = crate::configure::<P>(&input::<Config>(size));
    POLICY.with(|cell| _ = cell.set(Box::new(policy)));
    output(&manifest);
}

pub fn decide<P: Policy>(size: usize) {
    let event = input::<Event>(size);
    let decision = POLICY.with(|cell| {
        let policy = cell.get().and_then(|policy| policy.downcast_ref::<P>());
        policy.expect("configure comes first").decide(&event)
    });
    output(&decision.unwrap_or_default());
}

pub(crate) fn log(line: &str) {
    // SAFETY: the host reads these bytes during the call, and no others.
    unsafe { host::log(line.as_ptr(), line.len()) }
}

fn input<M: Message + Default>(size: usize) -> M {
    let mut buffer = vec![0; size];
    // SAFETY: the host writes at most `size` bytes.
    unsafe { host::read_input(buffer.as_mut_ptr(), size) };
    M::decode(buffer.as_slice()).unwrap_or_else(|err| panic!("reading the input: {err}"))
}

fn output(message: &impl Message) {
    let buffer = message.encode_to_vec();
    // SAFETY: the host copies these bytes during the call.
    unsafe { host::write_output(buffer.as_ptr(), buffer.len()) }
}

/// Without this a panic is a bare `unreachable`: the target has no stderr.
fn report_panic(info: &panic::PanicHookInfo) {
    const MAX_CHARS: usize = 700;
    const STDERR: u32 = 2;
    let payload = info.payload();
    let message = (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message");
    let message: String = message.chars().take(MAX_CHARS).collect();
    let place = info.location().map_or(String::new(), |at| {
        format!(", at {}:{}", at.file(), at.line())
    });
    let text = format!("panic: {}{place}\n", message.replace('\n', " "));
    // SAFETY: one vector that describes `text`, and room for the count.
    unsafe { host::fd_write(STDERR, &host::Vector(text.as_ptr(), text.len()), 1, &mut 0) };
}
