//! A pod for each sandbox.
