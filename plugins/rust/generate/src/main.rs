//! Writes the SDK's `src/abi.rs` from `policy.proto`. It needs protoc, which is
//! why its output is committed and no policy's build runs it.

use std::{error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (abi, src) = (here.join("../../abi"), here.join("../src"));
    let proto = abi.join("policy.proto");
    // A HashMap would want randomness, and would encode in no fixed order.
    prost_build::Config::new()
        .btree_map(["."])
        .out_dir(&src)
        .compile_protos(&[&proto], &[&abi])?;
    let generated = src.join("csiward.policy.v1.rs");
    let code = fs::read_to_string(&generated)?;
    fs::remove_file(generated)?;
    let sum = crc32fast::hash(&fs::read(proto)?);
    let header = format!("// Generated from policy.proto, CRC-32 {sum:08x}. DO NOT EDIT.\n");
    Ok(fs::write(src.join("abi.rs"), header + &code)?)
}
