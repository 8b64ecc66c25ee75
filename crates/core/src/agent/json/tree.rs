//! A JSON value that borrows from its line. `serde_json::Value` allocates and hashes every key,
//! which was most of what a stream cost.

use std::borrow::Cow;
use std::fmt;
use std::ops::Index;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;

/// Looking up what isn't there gives `Null`.
#[derive(Default, Serialize)]
#[serde(untagged)]
pub enum Json<'a> {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Cow<'a, str>),
    Array(Vec<Self>),
    #[serde(serialize_with = "as_map")]
    Object(Vec<(Key<'a>, Self)>),
}

#[derive(Serialize, Deserialize)]
pub struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

fn as_map<S: Serializer>(members: &[(Key<'_>, Json<'_>)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(members.iter().map(|(key, value)| (key, value)))
}

impl Json<'_> {
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn string(&self) -> Option<String> {
        self.as_str().map(str::to_owned)
    }

    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { number.as_f64() } else { None }
    }

    pub fn as_u64(&self) -> Option<u64> {
        if let Self::Number(number) = self { number.as_u64() } else { None }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    pub fn members(&self) -> Option<&[(Key<'_>, Json<'_>)]> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }
}

impl Index<&str> for Json<'_> {
    type Output = Self;

    fn index(&self, name: &str) -> &Self {
        let Self::Object(members) = self else { return &Self::Null };
        // As in JavaScript, the last of a repeated key wins.
        members.iter().rfind(|(key, _)| key.0 == name).map_or(&Self::Null, |(_, value)| value)
    }
}

impl PartialEq<&str> for Json<'_> {
    fn eq(&self, text: &&str) -> bool {
        self.as_str() == Some(text)
    }
}

impl PartialEq<bool> for Json<'_> {
    fn eq(&self, other: &bool) -> bool {
        matches!(self, Self::Bool(own) if own == other)
    }
}

impl<'a> Deserialize<'a> for Json<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Builder)
    }
}

struct Builder;

impl<'a> Visitor<'a> for Builder {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Json<'a>, E> {
        Ok(Json::Number(number.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Json<'a>, E> {
        Ok(Json::Number(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Json<'a>, E> {
        Ok(Number::from_f64(number).map_or(Json::Null, Json::Number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::String(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(Json::String(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut from: A) -> Result<Json<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = from.next_element()? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut from: A) -> Result<Json<'a>, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = from.next_entry()? {
            members.push(member);
        }
        Ok(Json::Object(members))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::seeded;

    const TEXT: &str = "[aé🏰\"\\\\\n]{0,3}";

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<Option<bool>>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<u64>().prop_map(Value::from),
            any::<i16>().prop_map(|halves| json!(f64::from(halves) / 2.0)),
            TEXT.prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 16, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((TEXT, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_lookup_finds_what_serde_json_finds(key in TEXT, other in TEXT, first in values(), last in values()) {
            let line = format!("{{{0}:{first},{0}:{last}}}", json!(key));
            let (ours, theirs): (Json<'_>, Value) = (serde_json::from_str(&line)?, line.parse()?);
            prop_assert_eq!(json!(ours[&key]), last);
            prop_assert_eq!(&json!(ours[&key][&other]), &theirs[&key][&other]);
        }

        /// Codex's sessions are written back through it.
        #[test]
        fn it_is_written_as_it_was_read(value in values()) {
            let line = value.to_string();
            prop_assert_eq!(json!(serde_json::from_str::<Json<'_>>(&line)?).to_string(), line);
        }
    }
}
