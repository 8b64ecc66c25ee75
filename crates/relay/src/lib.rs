//! The frames in which the relay and the host carry many connections over one pair of pipes.
//!
//! A header is a kind, a stream's id and a length. Only `Data` has bytes after it.

/// Where the relay listens, on the sandbox's own loopback.
pub const PORT: u16 = 18_380;

/// How many bytes of a stream may be on their way, so that a slow reader holds up no other stream.
pub const WINDOW: usize = 512 << 10;
pub const MAX_DATA: usize = 64 << 10;
pub const MAX_STREAMS: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// The relay is listening.
    Ready,
    Open,
    Data,
    /// The sender has written all that it will.
    End,
    /// The sender reads no more either.
    Reset,
    /// `length` more bytes may be sent.
    Credit,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Header {
    pub kind: Kind,
    pub stream: u32,
    pub length: usize,
}

impl Header {
    pub const SIZE: usize = 9;

    pub fn encode(self) -> [u8; Self::SIZE] {
        let ([a, b, c, d], [e, f, g, h]) =
            (self.stream.to_be_bytes(), (self.length as u32).to_be_bytes());
        [self.kind as u8, a, b, c, d, e, f, g, h]
    }

    /// `None` for an unknown kind, or a length that is out of bounds.
    pub fn decode([kind, a, b, c, d, e, f, g, h]: [u8; Self::SIZE]) -> Option<Self> {
        use Kind::{Credit, Data, End, Open, Ready, Reset};
        let kinds =
            [(Ready, 0), (Open, 0), (Data, MAX_DATA), (End, 0), (Reset, 0), (Credit, WINDOW)];
        let ((kind, max), length) =
            (*kinds.get(usize::from(kind))?, u32::from_be_bytes([e, f, g, h]) as usize);
        (length <= max).then_some(Self { kind, stream: u32::from_be_bytes([a, b, c, d]), length })
    }
}
