//! The getters of [`Settings`] for single values and lists of them.

use crate::settings::{Item, fold, problem, setting, unknown};
use crate::{Code, Problem, Regex, Setting, Settings, duration, parse_size};
use std::time::Duration;

/// Turns a scalar's text into a value, or says what is wrong with it.
type Parser<'a, T> = &'a dyn Fn(&str) -> Result<T, Problem>;

impl Settings {
    /// Reads any text.
    pub fn string(&mut self, key: &str, default: &str, help: &str) -> String {
        let value = self.one(setting(key, "string", default, help), &|text| {
            Ok(text.into())
        });
        value.unwrap_or_else(|| default.into())
    }

    /// Reads a list of texts; `None` if unset.
    pub fn strings(&mut self, key: &str, help: &str) -> Option<Vec<String>> {
        self.many(setting(key, "string", "", help), &|text| Ok(text.into()))
    }

    /// Reads one of the given words. The first is the default.
    pub fn choice(&mut self, key: &str, choices: &[&str], help: &str) -> String {
        let valid: Vec<String> = choices.iter().map(|&word| word.into()).collect();
        let described = Setting {
            choices: valid.clone(),
            ..setting(key, "string", choices[0], help)
        };
        let value = self.one(described, &|text| parse_word("value", &valid, text));
        value.unwrap_or_else(|| choices[0].into())
    }

    /// Reads true or false; yes, no, on and off are understood too.
    pub fn bool(&mut self, key: &str, default: bool, help: &str) -> bool {
        let described = setting(key, "bool", &default.to_string(), help);
        self.one(described, &parse_bool).unwrap_or(default)
    }

    /// Reads a whole number from 0 to 2^31-1. A default of 0 is shown as unset.
    pub fn int(&mut self, key: &str, default: i32, help: &str) -> i32 {
        let shown = if default == 0 {
            String::new()
        } else {
            default.to_string()
        };
        self.one(setting(key, "int", &shown, help), &parse_int)
            .unwrap_or(default)
    }

    /// Reads a number that is not negative. A default of 0 is shown as unset.
    pub fn number(&mut self, key: &str, default: f64, help: &str) -> f64 {
        let shown = if default == 0.0 {
            String::new()
        } else {
            default.to_string()
        };
        self.one(setting(key, "number", &shown, help), &parse_number)
            .unwrap_or(default)
    }

    /// Reads a duration that is not negative, such as 200ms or 10m.
    pub fn duration(&mut self, key: &str, default: Duration, help: &str) -> Duration {
        let described = setting(key, "duration", &duration::show(default), help);
        self.one(described, &parse_duration).unwrap_or(default)
    }

    /// Reads a number of bytes, such as 500Gi or 1Ti; see [`parse_size`]. The default
    /// is written the same way. An empty one is 0, and is shown as unset.
    pub fn size(&mut self, key: &str, default: &str, help: &str) -> i64 {
        let bytes = parse_size(default);
        assert!(
            bytes.is_some() || default.is_empty(),
            "the default of {key}, {default:?}, is not a size"
        );
        let want = "a size below 8Ei; write a number and a unit, such as 500Gi or 1Ti";
        let value = self.one(setting(key, "size", default, help), &|text| {
            parse_size(text).ok_or_else(|| not_a(text, want))
        });
        value.or(bytes).unwrap_or(0)
    }

    /// Reads a regular expression; `None` if unset. The syntax is that of
    /// `regex-lite`, which lacks RE2's Unicode classes and `\Q`.
    pub fn regexp(&mut self, key: &str, help: &str) -> Option<Regex> {
        self.one(setting(key, "regexp", "", help), &parse_regexp)
    }

    /// Reads one status code, OK included; `None` if unset.
    pub fn code(&mut self, key: &str, help: &str) -> Option<Code> {
        self.one(setting(key, "code", "", help), &parse_any_code)
    }

    /// Reads a list of error codes.
    pub fn codes(&mut self, key: &str, default: &[Code], help: &str) -> Vec<Code> {
        let names: Vec<&str> = default.iter().map(Code::as_str_name).collect();
        let shown = if names.is_empty() {
            String::new()
        } else {
            format!("[{}]", names.join(", "))
        };
        let codes = self.many(setting(key, "code", &shown, help), &parse_error_code);
        codes.unwrap_or_else(|| default.into())
    }

    /// Reads a list of CSI method names; `None` if unset.
    pub fn methods(&mut self, key: &str, help: &str) -> Option<Vec<String>> {
        let valid = self.method_names.clone();
        self.many(setting(key, "method", "", help), &|text| {
            parse_word("method", &valid, text)
        })
    }

    fn one<T>(&mut self, setting: Setting, parse: Parser<T>) -> Option<T> {
        let item = self.declare(setting)?;
        self.parse_item(item, parse)
    }

    fn many<T>(&mut self, setting: Setting, parse: Parser<T>) -> Option<Vec<T>> {
        let key = fold(&setting.key);
        let items = self
            .declare(Setting {
                list: true,
                ..setting
            })?
            .items();
        let written = items.len();
        let values: Vec<T> = items
            .into_iter()
            .filter_map(|item| self.parse_item(item, parse))
            .collect();
        if values.is_empty() && written > 0 {
            self.unreadable.push(key);
        }
        Some(values)
    }

    fn parse_item<T>(&self, item: Item, parse: Parser<T>) -> Option<T> {
        let parsed = match item.text() {
            Some(text) => parse(&text),
            None => Err(problem(
                "must be a single value, not a list, a mapping or nothing",
            )),
        };
        parsed
            .map_err(|problem| self.report(item.path, problem))
            .ok()
    }
}

fn not_a(text: &str, want: &str) -> Problem {
    problem(&format!("{text:?} is not {want}"))
}

fn parse_word(noun: &str, valid: &[String], text: &str) -> Result<String, Problem> {
    let word = valid.iter().find(|word| fold(word) == fold(text));
    word.cloned()
        .ok_or_else(|| unknown(noun, text, valid.into()))
}

fn parse_bool(text: &str) -> Result<bool, Problem> {
    match fold(text).as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(not_a(text, "a boolean; write true or false")),
    }
}

fn parse_int(text: &str) -> Result<i32, Problem> {
    match parse_number(text) {
        Ok(n) if n.fract() == 0.0 && n <= i32::MAX.into() => Ok(n as i32),
        _ => Err(not_a(text, "a whole number from 0 to 2147483647")),
    }
}

fn parse_number(text: &str) -> Result<f64, Problem> {
    match text.trim().parse::<f64>() {
        Ok(n) if n >= 0.0 && n.is_finite() => Ok(n),
        _ => Err(not_a(text, "a number of 0 or more")),
    }
}

fn parse_duration(text: &str) -> Result<Duration, Problem> {
    let want = "a duration; write a number and a unit, such as 200ms, 30s or 10m";
    duration::parse(&text.replace(' ', "").to_ascii_lowercase()).ok_or_else(|| not_a(text, want))
}

fn parse_regexp(text: &str) -> Result<Regex, Problem> {
    let fix = "put \\ before a special character to match it as text";
    Regex::new(text).map_err(|err| problem(&format!("error parsing regexp: {err}; {fix}")))
}

fn parse_any_code(text: &str) -> Result<Code, Problem> {
    let names = || Code::all().map(|code| code.as_str_name().into()).collect();
    Code::parse(text).ok_or_else(|| unknown("code", text, names()))
}

fn parse_error_code(text: &str) -> Result<Code, Problem> {
    match parse_any_code(text)? {
        Code::Ok => Err(problem("OK is not an error; list error codes only")),
        code => Ok(code),
    }
}
