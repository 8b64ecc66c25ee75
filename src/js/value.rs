//! Reading JavaScript values, and refusing a wrong one by its name.

use std::rc::Rc;

use napi::bindgen_prelude::{
    Array, ClassInstance, FromNapiValue, JsObjectValue, Object, TypeTag, Unknown,
};
use napi::{JsValue, ValueType};

use super::unknown_options::OptionTracker;
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::Env;
use sandcastle_core::secrets;

/// A value, and the path by which the user knows it, such as `hooks.host.onSandboxReady[0]`.
pub struct Js<'env> {
    pub value: Unknown<'env>,
    name: String,
    kind: ValueType,
    /// Set for options, and inherited by their members.
    tracker: Option<Rc<OptionTracker>>,
}

pub fn member_path(object: &str, key: &str) -> String {
    if object.is_empty() { key.into() } else { [object, ".", key].concat() }
}

/// Makes a failure of napi itself an ordinary error.
pub fn napi_error(error: napi::Error) -> Error {
    Error::plain(error.reason.clone())
}

impl<'env> Js<'env> {
    pub fn new(value: Unknown<'env>, name: impl Into<String>) -> Self {
        let kind = value.get_type().unwrap_or(ValueType::Unknown);
        Self { value, name: name.into(), kind, tracker: None }
    }

    pub(crate) fn tracked(self, tracker: &Rc<OptionTracker>) -> Self {
        Self { tracker: Some(Rc::clone(tracker)), ..self }
    }

    /// The same value, free to have members that nothing reads, as a provider is.
    pub fn untracked(&self) -> Self {
        Self { name: self.name.clone(), tracker: None, ..*self }
    }

    pub fn named(&self, name: &str) -> Self {
        self.child(self.value, name.into())
    }

    fn child(&self, value: Unknown<'env>, name: String) -> Self {
        Self { tracker: self.tracker.clone(), ..Self::new(value, name) }
    }

    /// An options object, whose members go by their own names.
    pub fn options(value: Unknown<'env>) -> Result<Self> {
        let options = Self::new(value, "options");
        if !options.is_absent() {
            options.expect(ValueType::Object, "an object")?;
        }
        Ok(Self::new(value, ""))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kind(&self) -> ValueType {
        self.kind
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.kind(), ValueType::Undefined | ValueType::Null)
    }

    pub fn is_list(&self) -> bool {
        self.kind == ValueType::Object && self.value.is_array().unwrap_or(false)
    }

    pub fn invalid(&self, expected: &str) -> Error {
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.is_absent()) {
            tracker.record_missing(&self.name);
        }
        let received = match self.kind() {
            ValueType::String => self
                .text()
                .map(|text| {
                    format!("{:?}", secrets::redact(&text).chars().take(60).collect::<String>())
                })
                .ok(),
            ValueType::Number | ValueType::Boolean | ValueType::Undefined | ValueType::Null => {
                self.text().ok()
            }
            _ => None,
        };
        self.invalid_as(expected, received)
    }

    /// Without `received` only the type is given, as it must be for a possible secret.
    fn invalid_as(&self, expected: &str, received: Option<String>) -> Error {
        let received = received.unwrap_or_else(|| match self.kind() {
            ValueType::Object if self.is_list() => "a list".into(),
            ValueType::Object => "an object".into(),
            kind => format!("a {}", kind.to_string().to_lowercase()),
        });
        Error::plain(format!("{} must be {expected}. Received: {received}", self.name))
    }

    pub fn expect(&self, kind: ValueType, expected: &str) -> Result<&Self> {
        if self.kind() == kind && !self.is_list() { Ok(self) } else { Err(self.invalid(expected)) }
    }

    /// A member. Those of an absent value are absent in the same way.
    pub fn get(&self, key: &str) -> Result<Self> {
        self.mark_read(key);
        let name = member_path(&self.name, key);
        if self.is_absent() {
            return Ok(self.child(self.value, name));
        }
        self.expect(ValueType::Object, "an object")?;
        Ok(self.child(
            Object::from_unknown(self.value)
                .map_err(napi_error)?
                .get_named_property_unchecked(key)
                .map_err(napi_error)?,
            name,
        ))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key)?.if_present(read)
    }

    pub fn if_present<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        (!self.is_absent()).then(|| read(self)).transpose()
    }

    /// A list that may be absent.
    pub fn optional_list<T>(&self, key: &str, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        Ok(self.optional(key, |list| list.list(read))?.unwrap_or_default())
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional(key, Self::boolean)?.unwrap_or(false))
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.is_list() {
            return Err(self.invalid("a list"));
        }
        let array = Array::from_unknown(self.value).map_err(napi_error)?;
        let items = (0..array.len()).filter_map(|at| Some((at, array.get(at).transpose()?)));
        items
            .map(|(at, value)| {
                read(&self.child(value.map_err(napi_error)?, format!("{}[{at}]", self.name)))
            })
            .collect()
    }

    /// A string, or a list of them.
    pub fn strings(&self) -> Result<Vec<String>> {
        match self.kind() {
            ValueType::String => Ok(vec![self.text()?]),
            _ if self.is_list() => self.list(Self::string),
            _ => Err(self.invalid("a string or a list of strings")),
        }
    }

    pub fn string(&self) -> Result<String> {
        self.expect(ValueType::String, "a string")?.text()
    }

    pub fn non_empty_string(&self) -> Result<String> {
        self.string()
            .ok()
            .filter(|text| !text.is_empty())
            .ok_or_else(|| self.invalid("a non-empty string"))
    }

    /// `String(value)`
    pub fn text(&self) -> Result<String> {
        match self.kind() {
            ValueType::String => Ok(String::from_unknown(self.value).map_err(napi_error)?),
            ValueType::Symbol => Err(self.invalid("text")),
            _ => Ok(String::from_unknown(
                self.value.coerce_to_string().map_err(napi_error)?.to_unknown(),
            )
            .map_err(napi_error)?),
        }
    }

    pub fn boolean(&self) -> Result<bool> {
        Ok(bool::from_unknown(self.expect(ValueType::Boolean, "true or false")?.value)
            .map_err(napi_error)?)
    }

    /// A number that passes `test`, which NaN must not.
    pub fn number(&self, expected: &str, test: impl FnOnce(f64) -> bool) -> Result<f64> {
        let number = f64::from_unknown(self.expect(ValueType::Number, expected)?.value)
            .map_err(napi_error)?;
        if test(number) { Ok(number) } else { Err(self.invalid(expected)) }
    }

    pub fn count(&self) -> Result<u32> {
        Ok(self.number("a non-negative integer", |n| n >= 0.0 && n.fract() == 0.0)? as u32)
    }

    /// A whole number from 1, or infinity.
    pub fn positive_integer(&self) -> Result<f64> {
        self.number("a positive integer", |n| n >= 1.0 && n.floor() == n)
    }

    /// A time limit in `unit`s of so many milliseconds. Only `undefined` means the default.
    pub fn timeout(&self, key: &str, (unit, ms): (&str, f64), default: Timeout) -> Result<Timeout> {
        let member = self.get(key)?;
        if self.is_absent() || member.kind() == ValueType::Undefined {
            return Ok(default);
        }
        Ok(Timeout {
            ms: member.number(&format!("a positive number of {unit}"), |n| n > 0.0)? * ms,
        })
    }

    pub fn entries(&self) -> Result<Vec<(String, Self)>> {
        if self.is_absent() {
            return Ok(Vec::new());
        }
        if self.kind() != ValueType::Object || self.is_list() {
            return Err(self.invalid_as("an object of names and values", None));
        }
        let keys = Object::keys(&Object::from_unknown(self.value).map_err(napi_error)?)
            .map_err(napi_error)?;
        let object = self.untracked();
        keys.into_iter().map(|key| object.get(&key).map(|value| (key, value))).collect()
    }

    fn present_keys(&self) -> Vec<String> {
        let entries = self.entries().unwrap_or_default().into_iter();
        entries.filter(|(_, value)| !value.is_absent()).map(|(key, _)| key).collect()
    }

    /// Counts `key` as read, since the facade does that.
    pub fn mark_read(&self, key: &str) {
        if let Some(tracker) = &self.tracker {
            tracker.record_read(&self.name, key, || self.present_keys());
        }
    }

    /// The member `env`. An undefined value, as `process.env.UNSET` gives, is left out.
    pub fn env(&self) -> Result<Env> {
        let env = self.get("env")?;
        let set = env.entries()?.into_iter().filter(|(_, value)| !value.is_absent());
        set.map(|(key, value)| {
            if key.is_empty() || key.contains('=') {
                // What follows an equals sign is probably the value.
                return Err(Error::plain(format!(
                    "{} has a name that is empty or holds \"=\"",
                    env.name
                )));
            }
            let is_scalar =
                matches!(value.kind(), ValueType::String | ValueType::Number | ValueType::Boolean);
            let text =
                is_scalar.then(|| value.text()).transpose()?.filter(|text| !text.contains('\0'));
            Ok((
                key,
                text.ok_or_else(|| value.invalid_as("a string without NUL characters", None))?,
            ))
        })
        .collect::<Result<Env>>()
        .inspect(secrets::register)
    }

    /// The value as one of the addon's own classes, if it is one.
    pub fn instance<T: TypeTag + 'static>(&self) -> Option<ClassInstance<'env, T>> {
        // The conversion checks the class's tag.
        (self.kind == ValueType::Object).then(|| ClassInstance::from_unknown(self.value).ok())?
    }
}

pub const SECONDS: (&str, f64) = ("seconds", 1000.0);
pub const MILLISECONDS: (&str, f64) = ("milliseconds", 1.0);
