use picket_released::{assert_kept, flags};

#[test]
fn no_released_flag_is_gone() {
    assert_kept("flags", "fencer", flags(env!("CARGO_BIN_EXE_picket-fencer")));
}
