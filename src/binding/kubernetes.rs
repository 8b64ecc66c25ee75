//! `kubernetes()`.
