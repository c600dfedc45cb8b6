use crate::{Config, Problem, Setting};
use serde_json::value::RawValue;
use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

/// Reads one object of a policy's settings: each getter names a key, its default
/// and its help, and returns the value. A bad value is recorded as a problem and
/// gives the default, so `configure` needs no error handling and the operator
/// sees all mistakes at once. A key that no getter read is a problem too, so
/// read every key every time.
///
/// Keys and words match in any letter case. A number or boolean may be quoted,
/// and a single value stands for a list of one.
#[derive(Default)]
pub struct Settings {
    path: Vec<String>,
    values: BTreeMap<String, Box<RawValue>>,
    pub(crate) method_names: Rc<[String]>,
    read: Vec<Setting>,
    problems: Rc<RefCell<Vec<Problem>>>,
    /// The keys, folded, of the lists that hold only bad values.
    pub(crate) unreadable: Vec<String>,
}

/// A value as JSON text, and the path that leads to it.
pub(crate) struct Item {
    pub path: Vec<String>,
    json: String,
}

impl Settings {
    pub(crate) fn parse(config: &Config) -> Self {
        let root = Self {
            method_names: config.methods.as_slice().into(),
            ..Self::default()
        };
        root.child(Item {
            path: Vec::new(),
            json: config.settings_json.clone(),
        })
    }

    /// Whether the key is set.
    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// Records a mistake in a key's value, or in this whole object if `key` is
    /// empty. The message should give the cause and the fix. It is dropped if the
    /// getter could read nothing of the value, which is a problem already.
    pub fn problem(&mut self, key: &str, message: &str) {
        if self.unreadable.contains(&fold(key)) {
            return;
        }
        let path = match self.find(key) {
            _ if key.is_empty() => self.path.clone(),
            Some(item) => item.path,
            None => extend(&self.path, key),
        };
        self.report(path, problem(message));
    }

    /// Reads the nested object at `key` with `read`. To learn the object's keys,
    /// `read` is also run on an empty one, so it must have no side effects.
    pub fn object<T>(&mut self, key: &str, help: &str, read: impl Fn(&mut Self) -> T) -> Option<T> {
        let item = self.declare(self.describe(key, help, &read))?;
        Some(self.child(item).read_with(&read))
    }

    /// [`Settings::object`] for a list of objects.
    pub fn objects<T>(&mut self, key: &str, help: &str, read: impl Fn(&mut Self) -> T) -> Vec<T> {
        let setting = Setting {
            list: true,
            ..self.describe(key, help, &read)
        };
        let items = self.declare(setting).map(Item::items).unwrap_or_default();
        let objects = items
            .into_iter()
            .map(|item| self.child(item).read_with(&read));
        objects.collect()
    }

    fn read_with<T>(mut self, read: impl Fn(&mut Self) -> T) -> T {
        let value = read(&mut self);
        self.finish();
        value
    }

    fn describe<T>(&self, key: &str, help: &str, read: impl Fn(&mut Self) -> T) -> Setting {
        let mut empty = Self {
            method_names: self.method_names.clone(),
            ..Self::default()
        };
        read(&mut empty);
        Setting {
            fields: empty.read,
            ..setting(key, "object", "", help)
        }
    }

    fn child(&self, item: Item) -> Self {
        let mut values = None;
        if !item.json.is_empty() {
            match serde_json::from_str(&item.json) {
                Ok(parsed) => values = parsed,
                Err(_) => self.report(
                    item.path.clone(),
                    problem("must be a mapping of keys to values"),
                ),
            }
        }
        Self {
            path: item.path,
            values: values.unwrap_or_default(),
            method_names: self.method_names.clone(),
            read: Vec::new(),
            problems: self.problems.clone(),
            unreadable: Vec::new(),
        }
    }

    /// The path ends in the key as the operator wrote it.
    fn find(&self, key: &str) -> Option<Item> {
        let mut set = self.values.iter().filter(|(_, raw)| raw.get() != "null");
        let (written, raw) = set.find(|(written, _)| fold(written) == fold(key))?;
        Some(Item {
            path: extend(&self.path, written),
            json: raw.get().into(),
        })
    }

    pub(crate) fn declare(&mut self, setting: Setting) -> Option<Item> {
        let item = self.find(&setting.key);
        self.read.push(setting);
        item
    }

    /// Reports the keys that no getter read or that stand twice.
    fn finish(&self) {
        let valid: Vec<String> = self.read.iter().map(|s| s.key.clone()).collect();
        let mut seen = Vec::new();
        for written in self.values.keys() {
            let (path, word) = (extend(&self.path, written), fold(written));
            if seen.contains(&word) {
                self.report(
                    path,
                    problem("is set twice in different spellings; remove one"),
                );
            } else if valid.is_empty() {
                self.report(path, problem("this policy has no settings; remove it"));
            } else if !valid.iter().any(|key| fold(key) == word) {
                self.report(path, unknown("setting", written, valid.clone()));
            }
            seen.push(word);
        }
    }

    pub(crate) fn into_report(self) -> (Vec<Setting>, Vec<Problem>) {
        self.finish();
        (self.read, self.problems.take())
    }

    /// Keeps the first problem at each path: a value that could not be read
    /// would otherwise also be blamed for its default.
    pub(crate) fn report(&self, path: Vec<String>, problem: Problem) {
        let mut problems = self.problems.borrow_mut();
        let of_a_key = path.len() > self.path.len();
        let same = |old: &Problem| old.path == path && (of_a_key || old.message == problem.message);
        if !problems.iter().any(same) {
            problems.push(Problem { path, ..problem });
        }
    }
}

impl Item {
    pub fn items(self) -> Vec<Self> {
        let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(&self.json) else {
            return vec![self];
        };
        let items = list.iter().enumerate().map(|(i, raw)| Self {
            path: extend(&self.path, &i.to_string()),
            json: raw.get().into(),
        });
        items.collect()
    }

    /// A scalar as it was written, without quotes.
    pub fn text(&self) -> Option<String> {
        match self.json.as_bytes() {
            [b'"', ..] => serde_json::from_str(&self.json).ok(),
            [b'[' | b'{', ..] | b"null" => None,
            _ => Some(self.json.clone()),
        }
    }
}

pub(crate) fn setting(key: &str, kind: &str, default: &str, help: &str) -> Setting {
    Setting {
        key: key.into(),
        r#type: kind.into(),
        default: default.into(),
        help: help.into(),
        ..Setting::default()
    }
}

pub(crate) fn problem(message: &str) -> Problem {
    Problem {
        message: message.into(),
        ..Problem::default()
    }
}

pub(crate) fn unknown(noun: &str, word: &str, valid: Vec<String>) -> Problem {
    Problem {
        word: word.into(),
        valid,
        ..problem(&format!("unknown {noun}"))
    }
}

/// Drops what differs between spellings of one word.
pub(crate) fn fold(word: &str) -> String {
    let kept = word.chars().filter(|c| !matches!(c, '_' | '-' | ' '));
    kept.map(|c| c.to_ascii_lowercase()).collect()
}

fn extend(path: &[String], step: &str) -> Vec<String> {
    [path, &[step.into()]].concat()
}
