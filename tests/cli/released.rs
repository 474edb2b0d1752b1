use picket_released::{assert_kept, flags};

#[test]
fn no_released_verb_or_flag_is_gone() {
    assert_kept("flags", "lab", flags(env!("CARGO_BIN_EXE_picket-lab")));
}
