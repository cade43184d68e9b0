//! tonic's protobuf codec, with small buffers and a limit on what an agent's message may grow into. prost has no such
//! limit, and an empty report is 2 bytes on the wire and 600 in memory, so the fields are counted before they are decoded.

use std::any::TypeId;

use prost::{
    Message,
    bytes::Buf as _,
    encoding::{WireType, decode_key, decode_varint},
};
use tonic::{
    Status,
    codec::{self, BufferSettings, DecodeBuf},
};
use tonic_prost::{ProstDecoder, ProstEncoder};

use crate::wire::FromAgent;

/// The most that one message from an agent may [`weigh`].
pub const MAX_WEIGHT: usize = 64 << 20;
const FIELD_WEIGHT: usize = 256;
/// Deeper than any message of the contract.
const DEPTH: usize = 10;
/// Most messages are small, and each of thousands of streams has a buffer for either direction.
const BUFFER_BYTES: usize = 1024;
const BATCH_BYTES: usize = 32 << 10;

/// Roughly the memory that an encoded message takes once it is decoded.
pub fn weigh(encoded: &[u8]) -> usize {
    encoded.len() + FIELD_WEIGHT * count_fields(encoded, DEPTH)
}

/// Counts strings and nested messages, up to where a decoder would give up.
fn count_fields(mut rest: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while depth > 0 && !rest.is_empty() {
        let Ok((_, kind)) = decode_key(&mut rest) else { break };
        let length = match kind {
            WireType::LengthDelimited => decode_varint(&mut rest),
            WireType::Varint => decode_varint(&mut rest).map(|_| 0),
            WireType::SixtyFourBit => Ok(8),
            WireType::ThirtyTwoBit => Ok(4),
            WireType::StartGroup | WireType::EndGroup => Ok(0),
        };
        let Some((field, after)) = length.ok().and_then(|it| rest.split_at_checked(it.try_into().ok()?)) else { break };
        if kind == WireType::LengthDelimited {
            count += 1 + count_fields(field, depth - 1);
        }
        rest = after;
    }
    count
}

pub struct Codec<Out, In>(std::marker::PhantomData<(Out, In)>);

impl<Out, In> Default for Codec<Out, In> {
    fn default() -> Self {
        Self(std::marker::PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> codec::Codec for Codec<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = Decoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(BUFFER_BYTES, BATCH_BYTES))
    }

    fn decoder(&mut self) -> Self::Decoder {
        Decoder(ProstDecoder::new(BufferSettings::new(BUFFER_BYTES, BATCH_BYTES)))
    }
}

pub struct Decoder<In>(ProstDecoder<In>);

impl<In: Message + Default + 'static> codec::Decoder for Decoder<In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        if TypeId::of::<In>() == TypeId::of::<FromAgent>() && weigh(buffer.chunk()) > MAX_WEIGHT {
            return Err(Status::resource_exhausted("the message has too many fields"));
        }
        self.0.decode(buffer)
    }

    fn buffer_settings(&self) -> BufferSettings {
        self.0.buffer_settings()
    }
}
