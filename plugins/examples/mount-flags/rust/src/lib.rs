//! A csiward policy: it adds and removes mount flags by a volume's attributes.

use csiward::{
    AccessType, Decision, Edits, Event, Fact, History, Hook, Manifest, Policy, Settings, Setup,
    method, split_flags,
};

csiward::register!(MountFlags);

struct MountFlags {
    rules: Vec<Rule>,
}

struct Rule {
    attribute: String,
    values: Vec<String>,
    add: Vec<String>,
    remove: Vec<String>,
}

fn read_flags(s: &mut Settings, key: &str, help: &str) -> Vec<String> {
    let entries = s.strings(key, help).unwrap_or_default();
    split_flags(&entries).into_iter().map(Into::into).collect()
}

fn read_rule(s: &mut Settings) -> Rule {
    let values_help = "The attribute must have one of these values. Unset means any.";
    let remove_help = "The mount flags to remove, whole or by the name before =.";
    let rule = Rule {
        attribute: s.string("attribute", "", "A key of the volume's attributes."),
        values: s.strings("values", values_help).unwrap_or_default(),
        add: read_flags(s, "add", "The mount flags to add."),
        remove: read_flags(s, "remove", remove_help),
    };
    if rule.attribute.is_empty() {
        let fix = "is required; name a key of the volume's attributes";
        s.problem("attribute", fix);
    }
    if rule.add.is_empty() && rule.remove.is_empty() {
        s.problem("", "changes nothing; set add, remove or both");
    }
    rule
}

impl Policy for MountFlags {
    fn configure(setup: &mut Setup) -> (Self, Manifest) {
        let help = "Every rule that matches a volume applies.";
        let rules = setup.objects("rules", help, read_rule);
        if rules.is_empty() {
            setup.problem("rules", "is required; list at least one rule");
        }
        let manifest = Manifest {
            name: "mount-flags".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            summary: "Adds and removes mount flags by a volume's attributes.".into(),
            hooks: vec![Hook {
                methods: vec![
                    method::NODE_STAGE_VOLUME.into(),
                    method::NODE_PUBLISH_VOLUME.into(),
                ],
                before: true,
                facts: vec![Fact::Past.into()],
                ..Hook::default()
            }],
            ..Manifest::default()
        };
        (Self { rules }, manifest)
    }

    fn decide(&self, event: &Event) -> Option<Decision> {
        let request = event.request.as_ref()?;
        let past = event.facts.as_ref().and_then(|facts| facts.past.as_ref());
        // The broker gives a repeat the flags that its mount was made with.
        let repeat = past.is_some_and(|past| past.history() == History::Repeat);
        if request.access_type() != AccessType::Filesystem || repeat {
            return None;
        }
        let mut matched = Vec::new();
        let mut edits = Edits::default();
        for rule in &self.rules {
            let Some(value) = request.volume_context.get(&rule.attribute) else {
                continue;
            };
            if rule.values.is_empty() || rule.values.contains(value) {
                matched.push(format!("{}={value}", rule.attribute));
                edits.add_mount_flags.extend_from_slice(&rule.add);
                edits.remove_mount_flags.extend_from_slice(&rule.remove);
            }
        }
        if matched.is_empty() {
            return None;
        }
        Some(Decision {
            reason: format!("the volume has {}", matched.join(" and ")),
            edit: Some(edits),
            ..Decision::default()
        })
    }
}
