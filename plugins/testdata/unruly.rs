//! A module that reads one setting of each type, and misbehaves as an event's
//! volume ID tells it to.

use csiward::{Code, Decision, Event, Manifest, Policy, Settings, Setup};
use std::{hint::black_box, time::Duration};

csiward::register!(Unruly);

struct Unruly;

fn names(codes: &[Code]) -> String {
    let names: Vec<_> = codes.iter().map(Code::as_str_name).collect();
    names.join(",")
}

fn rule(s: &mut Settings) -> String {
    if !s.has("to") {
        s.problem("", "needs to");
    }
    let to = s.code("to", "help").unwrap_or(Code::Ok);
    format!("{}/{}", to.as_str_name(), to.is_final())
}

impl Policy for Unruly {
    fn configure(s: &mut Setup) -> (Self, Manifest) {
        let int = s.int("int", 3, "help");
        if int < 4 && s.has("int") {
            s.problem("int", "too small");
        }
        let mut values = vec![
            int.to_string(),
            s.string("string", "x", "help"),
            s.strings("strings", "help").unwrap_or_default().join(","),
            s.choice("choice", &["keep", "succeed"], "help"),
            s.bool("bool", true, "help").to_string(),
            s.number("number", 0.5, "help").to_string(),
            (s.regexp("regexp", "help")
                .is_some_and(|re| re.is_match("volume gone")))
            .to_string(),
            names(&s.codes("codes", &[Code::Unavailable, Code::Aborted], "help")),
            s.methods("methods", "help").unwrap_or_default().join(","),
            s.object("rule", "help", rule).unwrap_or_default(),
            s.objects("rules", "help", rule).join(","),
            s.size("size", "1Ti", "help").to_string(),
        ];
        if s.has("methods") {
            s.problem("methods", "unwanted");
        }
        for (i, micros) in [
            0,
            5,
            1_500,
            2_500_000,
            90_000_000,
            600_000_000,
            3_600_000_000,
        ]
        .into_iter()
        .enumerate()
        {
            let duration = s.duration(
                &format!("maxWait{i}"),
                Duration::from_micros(micros),
                "help",
            );
            values.push(duration.as_nanos().to_string());
        }
        let manifest = Manifest {
            warnings: values,
            ..Manifest::default()
        };
        (Self, manifest)
    }

    fn decide(&self, event: &Event) -> Option<Decision> {
        let request = event.request.as_ref()?;
        match request.volume_id.as_str() {
            "panic" => panic!("the author's {}", request.name), // the panic line
            "loop" => loop {
                black_box(());
            },
            "recurse" => _ = recurse(0),
            "hog" => loop {
                black_box(vec![1u8; 4 << 20]).leak();
            },
            "flood" => loop {
                csiward::log("chatter");
            },
            _ => {}
        }
        Some(Decision::report(&request.name))
    }
}

#[allow(unconditional_recursion)]
fn recurse(depth: usize) -> usize {
    let frame = black_box([depth; 64]);
    recurse(depth + 1) + black_box(frame)[1]
}
