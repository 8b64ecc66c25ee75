//! Values that cross the boundary: [`Js`] reads and validates one, and [`Json`] writes one.

use std::rc::Rc;

use napi::bindgen_prelude::{Array, ClassInstance, Object, Unknown};
use napi::bindgen_prelude::{FromNapiValue, JsObjectValue, ToNapiValue, TypeTag};
use napi::{JsValue, ValueType, sys};
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::Env;
use sandcastle_core::secrets;
use sandcastle_core::unknown_options::{OptionTracker, member_path};
use serde::Serialize;
use serde_json::Value;

/// A unit of time: its name, and its length in milliseconds.
type Unit = (&'static str, f64);
pub const SECONDS: Unit = ("seconds", 1000.0);
pub const MILLISECONDS: Unit = ("milliseconds", 1.0);

/// A value, and the path by which the user knows it, such as `hooks.host.onSandboxReady[0]`.
pub struct Js<'env> {
    pub value: Unknown<'env>,
    name: String,
    kind: ValueType,
    /// Set for options, and inherited by their members.
    tracker: Option<Rc<OptionTracker>>,
}

pub fn napi_error(error: napi::Error) -> Error {
    Error::plain(error.reason.clone())
}

impl<'env> Js<'env> {
    pub fn new(value: Unknown<'env>, name: impl Into<String>) -> Self {
        let kind = value.get_type().unwrap_or(ValueType::Unknown);
        Self { value, name: name.into(), kind, tracker: None }
    }

    /// An options object, whose members are named without a prefix.
    pub fn options(value: Unknown<'env>) -> Result<Self> {
        Self::new(value, "options").if_present(|js| js.object("an object").map(drop))?;
        Ok(Self::new(value, ""))
    }

    pub(super) fn tracked(self, tracker: &Rc<OptionTracker>) -> Self {
        Self { tracker: Some(Rc::clone(tracker)), ..self }
    }

    /// The same value, with no warning for unknown members. A provider may have any.
    pub fn untracked(&self) -> Self {
        Self { name: self.name.clone(), tracker: None, ..*self }
    }

    pub fn named(&self, name: &str) -> Self {
        self.child(self.value, name.into())
    }

    fn child(&self, value: Unknown<'env>, name: String) -> Self {
        Self { tracker: self.tracker.clone(), ..Self::new(value, name) }
    }

    /// Converts with napi, whose own error names no option: check the type first.
    pub fn cast<T: FromNapiValue>(&self) -> Result<T> {
        T::from_unknown(self.value).map_err(napi_error)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn kind(&self) -> ValueType {
        self.kind
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.kind, ValueType::Undefined | ValueType::Null)
    }

    fn is_scalar(&self) -> bool {
        matches!(self.kind, ValueType::String | ValueType::Number | ValueType::Boolean)
    }

    pub fn is_list(&self) -> bool {
        self.kind == ValueType::Object && self.value.is_array().unwrap_or(false)
    }

    /// The error "`name` must be `expected`", which shows the value if it is a scalar.
    pub fn invalid(&self, expected: &str) -> Error {
        if let Some(tracker) = self.tracker.as_ref().filter(|_| self.is_absent()) {
            tracker.record_missing(&self.name);
        }
        let excerpt = |text: String| format!("{:?}", format!("{:.60}", secrets::redact(&text)));
        let show = |text| if self.kind == ValueType::String { excerpt(text) } else { text };
        let is_shown = self.is_scalar() || self.is_absent();
        self.invalid_as(expected, is_shown.then(|| self.text().ok()).flatten().map(show))
    }

    /// Without `received`, the error shows only the type, as it must for a possible secret.
    pub fn invalid_as(&self, expected: &str, received: Option<String>) -> Error {
        let received = received.unwrap_or_else(|| match self.kind {
            ValueType::Object if self.is_list() => "a list".into(),
            ValueType::Object => "an object".into(),
            kind => format!("a {}", kind.to_string().to_lowercase()),
        });
        Error::plain(format!("{} must be {expected}. Received: {received}", self.name))
    }

    pub fn expect(&self, kind: ValueType, expected: &str) -> Result<&Self> {
        if self.kind == kind && !self.is_list() { Ok(self) } else { Err(self.invalid(expected)) }
    }

    pub fn object(&self, expected: &str) -> Result<&Self> {
        self.expect(ValueType::Object, expected)
    }

    /// A member. Like `?.`, it is absent if this value is.
    pub fn get(&self, key: &str) -> Result<Self> {
        self.mark_read(key);
        let name = member_path(&self.name, key);
        if self.is_absent() {
            return Ok(self.child(self.value, name));
        }
        let object: Object<'env> = self.object("an object")?.cast()?;
        Ok(self.child(object.get_named_property_unchecked(key).map_err(napi_error)?, name))
    }

    /// Counts `key` as a known option. Called directly for one that the facade reads.
    pub fn mark_read(&self, key: &str) {
        let Some(tracker) = &self.tracker else { return };
        tracker.record_read(&self.name, key, || {
            let entries = self.entries().unwrap_or_default().into_iter();
            entries.filter(|(_, value)| !value.is_absent()).map(|(key, _)| key).collect()
        });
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

    /// A list member, which is empty if absent.
    pub fn optional_list<T>(&self, key: &str, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        Ok(self.optional(key, |list| list.list(read))?.unwrap_or_default())
    }

    /// A string member, for which an empty string means the same as none.
    pub fn string_if_set(&self, key: &str) -> Result<Option<String>> {
        Ok(self.optional(key, Self::string)?.filter(|text| !text.is_empty()))
    }

    /// A boolean member, which is false if absent.
    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.optional(key, Self::boolean)?.unwrap_or(false))
    }

    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.is_list() {
            return Err(self.invalid("a list"));
        }
        let array: Array<'env> = self.cast()?;
        let read_item = |(index, item): (u32, napi::Result<_>)| {
            read(&self.child(item.map_err(napi_error)?, format!("{}[{index}]", self.name)))
        };
        let item = |index| Some((index, array.get(index).transpose()?));
        (0..array.len()).filter_map(item).map(read_item).collect()
    }

    pub fn entries(&self) -> Result<Vec<(String, Self)>> {
        if self.is_absent() {
            return Ok(Vec::new());
        }
        if self.kind != ValueType::Object || self.is_list() {
            return Err(self.invalid_as("an object of names and values", None));
        }
        let keys = Object::keys(&self.cast()?).map_err(napi_error)?;
        let object = self.untracked();
        keys.into_iter().map(|key| object.get(&key).map(|value| (key, value))).collect()
    }

    /// A string, or a list of strings.
    pub fn strings(&self) -> Result<Vec<String>> {
        match self.kind {
            ValueType::String => Ok(vec![self.cast()?]),
            _ if self.is_list() => self.list(Self::string),
            _ => Err(self.invalid("a string or a list of strings")),
        }
    }

    pub fn string(&self) -> Result<String> {
        self.expect(ValueType::String, "a string")?.cast()
    }

    pub fn non_empty_string(&self) -> Result<String> {
        let text = self.string().ok().filter(|text| !text.is_empty());
        text.ok_or_else(|| self.invalid("a non-empty string"))
    }

    /// Any value as text, like `String(value)`.
    pub fn text(&self) -> Result<String> {
        let text = match self.kind {
            ValueType::String => self.value,
            ValueType::Symbol => return Err(self.invalid("text")),
            _ => self.value.coerce_to_string().map_err(napi_error)?.to_unknown(),
        };
        String::from_unknown(text).map_err(napi_error)
    }

    pub fn boolean(&self) -> Result<bool> {
        self.expect(ValueType::Boolean, "true or false")?.cast()
    }

    /// A number for which `is_valid` is true. It must be false for NaN.
    pub fn number(&self, expected: &str, is_valid: impl FnOnce(f64) -> bool) -> Result<f64> {
        let number = self.expect(ValueType::Number, expected)?.cast()?;
        if is_valid(number) { Ok(number) } else { Err(self.invalid(expected)) }
    }

    pub fn positive_number(&self) -> Result<f64> {
        self.number("a positive number", |n| n > 0.0)
    }

    pub fn count(&self) -> Result<u32> {
        Ok(self.number("a non-negative integer", |n| n >= 0.0 && n.fract() == 0.0)? as u32)
    }

    /// A whole number from 1, or infinity.
    pub fn positive_integer(&self) -> Result<f64> {
        self.number("a positive integer", |n| n >= 1.0 && n.floor() == n)
    }

    /// A timeout member. `undefined` means the default, but `null` is refused.
    pub fn timeout(&self, key: &str, (unit, ms): Unit, default: Timeout) -> Result<Timeout> {
        let member = self.get(key)?;
        if self.is_absent() || member.kind == ValueType::Undefined {
            return Ok(default);
        }
        let amount = member.number(&format!("a positive number of {unit}"), |n| n > 0.0)?;
        Ok(Timeout { ms: amount * ms })
    }

    /// The member `env`, whose secrets are registered for redaction. An undefined value, such as
    /// `process.env.UNSET`, is left out.
    pub fn env(&self) -> Result<Env> {
        let (member, mut env) = (self.get("env")?, Env::new());
        for (key, value) in member.entries()?.into_iter().filter(|(_, value)| !value.is_absent()) {
            if key.is_empty() || key.contains('=') {
                // The key is not shown, since what follows its equals sign may be a secret.
                let message = format!("{} has a name that is empty or holds \"=\"", member.name);
                return Err(Error::plain(message));
            }
            let text = value.is_scalar().then(|| value.text()).transpose()?;
            let invalid = || value.invalid_as("a string without NUL characters", None);
            env.insert(key, text.filter(|text| !text.contains('\0')).ok_or_else(invalid)?);
        }
        secrets::register(&env);
        Ok(env)
    }

    /// The value as an instance of one of the addon's classes, if it is one.
    pub fn instance<T: TypeTag + 'static>(&self) -> Option<ClassInstance<'env, T>> {
        // The conversion checks the class's type tag.
        (self.kind == ValueType::Object).then(|| ClassInstance::from_unknown(self.value).ok())?
    }
}

/// Plain data. `None` arrives as `undefined`, not `null`.
pub struct Json(pub(super) Value);

impl Json {
    /// The argument list of a callback that takes none.
    pub const NO_ARGS: Self = Self(Value::Array(Vec::new()));

    pub fn of(value: impl Serialize) -> Self {
        Self(serde_json::to_value(value).unwrap_or_default())
    }

    /// For thousands of objects, which `JSON.parse` makes several times faster. `None` is left out.
    pub fn into_text(mut self) -> String {
        let mut pending = vec![&mut self.0];
        while let Some(value) = pending.pop() {
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(members) => {
                    members.retain(|_, member| !member.is_null());
                    pending.extend(members.values_mut());
                }
                _ => {}
            }
        }
        self.0.to_string()
    }
}

impl ToNapiValue for Json {
    unsafe fn to_napi_value(env: sys::napi_env, json: Self) -> napi::Result<sys::napi_value> {
        // SAFETY: each call passes on `env`, which the caller guarantees to be valid.
        unsafe {
            match json.0 {
                Value::Null => <()>::to_napi_value(env, ()),
                Value::Bool(flag) => bool::to_napi_value(env, flag),
                Value::Number(n) => f64::to_napi_value(env, n.as_f64().unwrap_or(f64::NAN)),
                Value::String(text) => String::to_napi_value(env, text),
                Value::Array(list) => Vec::to_napi_value(env, list.into_iter().map(Self).collect()),
                Value::Object(members) => {
                    let mut object = Object::new(&env.into())?;
                    members.into_iter().try_for_each(|(key, it)| object.set(key, Self(it)))?;
                    Object::to_napi_value(env, object)
                }
            }
        }
    }
}
