//! A false report from one node gets no other node fenced or unfenced.

mod addresses;
mod malformed;
mod witness_reports;
