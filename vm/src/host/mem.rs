//! The engine's `memcpy`, `memmove`, `memset`, `memcmp`, `bcmp` and `strlen`.
//!
//! Invariant: they use only legacy SSE instructions. Engine code is entered with just `xmm0`–`xmm15`
//! saved, and the C library's versions would destroy the rest of the guest's vector state. The
//! `unsnarl` binary is linked with `--wrap` for each, which also redirects the calls inside `malloc`.
//! Gives up: the C library's other string functions are not replaced, so whatever uses them (`getenv`,
//! `realpath`, `strerror`, stdio) still needs the whole vector state saved.
//!
//! Each follows the C calling convention, uses no stack, clobbers only caller-saved registers, the
//! flags and `xmm0`–`xmm7`, and expects the direction flag clear. A signal may arrive anywhere.

/// The length from which `rep movsb` and `rep stosb` repay their start-up time.
const REP_THRESHOLD: usize = 2048;

// Up to 128 bytes, everything is loaded before anything is stored, so overlap does not matter. Longer
// copies load the end that they reach last in advance, and store it after the loop.
std::arch::global_asm!(
    r#"
    .pushsection .text.unsnarl_memmove, "ax", @progbits
    .globl __wrap_memcpy, __wrap_memmove
    .type __wrap_memcpy, @function
    .type __wrap_memmove, @function
    .p2align 6
__wrap_memcpy:
__wrap_memmove:
    .cfi_startproc
    mov rax, rdi
    cmp rdx, 16
    jb .Lmove_under_16
    movups xmm0, [rsi]
    movups xmm7, [rsi + rdx - 16]
    cmp rdx, 32
    jbe .Lmove_store_32
    movups xmm1, [rsi + 16]
    movups xmm6, [rsi + rdx - 32]
    cmp rdx, 64
    jbe .Lmove_store_64
    movups xmm2, [rsi + 32]
    movups xmm3, [rsi + 48]
    movups xmm4, [rsi + rdx - 64]
    movups xmm5, [rsi + rdx - 48]
    cmp rdx, 128
    ja .Lmove_long
.Lmove_store_128:
    movups [rdi + 32], xmm2
    movups [rdi + 48], xmm3
    movups [rdi + rdx - 64], xmm4
    movups [rdi + rdx - 48], xmm5
.Lmove_store_64:
    movups [rdi + 16], xmm1
    movups [rdi + rdx - 32], xmm6
.Lmove_store_32:
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm7
    ret

.Lmove_under_16:
    cmp edx, 8
    jb .Lmove_under_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lmove_under_8:
    cmp edx, 4
    jb .Lmove_under_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
.Lmove_under_4:
    cmp edx, 1
    jb .Lmove_return
    movzx ecx, byte ptr [rsi]
    je .Lmove_first_byte
    movzx esi, word ptr [rsi + rdx - 2]
    mov [rdi + rdx - 2], si
.Lmove_first_byte:
    mov [rdi], cl
.Lmove_return:
    ret

.Lmove_long:
    mov rcx, rdi
    sub rcx, rsi
    cmp rcx, rdx
    jb .Lmove_backward              // The destination starts inside the source.
    cmp rdx, {rep_threshold}
    jb .Lmove_forward
    cmp rcx, -64
    ja .Lmove_forward               // `rep movsb` goes byte by byte when the two are this close.
    mov rcx, rdx
    rep movsb
    ret
.Lmove_forward:
    lea rdx, [rdi + rdx - 64]
.Lmove_forward_loop:
    movups xmm0, [rsi]
    movups xmm1, [rsi + 16]
    movups xmm2, [rsi + 32]
    movups xmm3, [rsi + 48]
    movups [rdi], xmm0
    movups [rdi + 16], xmm1
    movups [rdi + 32], xmm2
    movups [rdi + 48], xmm3
    add rsi, 64
    add rdi, 64
    cmp rdi, rdx
    jb .Lmove_forward_loop
    movups [rdx], xmm4
    movups [rdx + 16], xmm5
    movups [rdx + 32], xmm6
    movups [rdx + 48], xmm7
    ret
.Lmove_backward:
    movups [rdi + rdx - 16], xmm7
    movups [rdi + rdx - 32], xmm6
    movups [rdi + rdx - 48], xmm5
    movups [rdi + rdx - 64], xmm4
    sub rdx, 64
    movups xmm7, [rsi + rdx - 16]
    movups xmm6, [rsi + rdx - 32]
    movups xmm5, [rsi + rdx - 48]
    movups xmm4, [rsi + rdx - 64]
    cmp rdx, 128
    ja .Lmove_backward
    jmp .Lmove_store_128
    .cfi_endproc
    .size __wrap_memcpy, . - __wrap_memcpy
    .size __wrap_memmove, . - __wrap_memmove
    .popsection
    "#,
    rep_threshold = const REP_THRESHOLD,
);

std::arch::global_asm!(
    r#"
    .pushsection .text.unsnarl_memset, "ax", @progbits
    .globl __wrap_memset
    .type __wrap_memset, @function
    .p2align 6
__wrap_memset:
    .cfi_startproc
    movzx esi, sil
    movabs rax, 0x0101010101010101
    imul rsi, rax
    mov rax, rdi
    cmp rdx, 16
    jb .Lset_under_16
    movq xmm0, rsi
    punpcklqdq xmm0, xmm0
    cmp rdx, 32
    jbe .Lset_32
    cmp rdx, 64
    jbe .Lset_64
    cmp rdx, {rep_threshold}
    jae .Lset_rep
.Lset_loop:
    movups [rdi + rdx - 16], xmm0
    movups [rdi + rdx - 32], xmm0
    movups [rdi + rdx - 48], xmm0
    movups [rdi + rdx - 64], xmm0
    sub rdx, 64
    cmp rdx, 64
    ja .Lset_loop
    mov edx, 64
.Lset_64:
    movups [rdi + 16], xmm0
    movups [rdi + rdx - 32], xmm0
.Lset_32:
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm0
    ret

.Lset_rep:
    mov rcx, rdx
    mov rdx, rdi
    mov eax, esi
    rep stosb
    mov rax, rdx
    ret

.Lset_under_16:
    cmp edx, 8
    jb .Lset_under_8
    mov [rdi], rsi
    mov [rdi + rdx - 8], rsi
    ret
.Lset_under_8:
    cmp edx, 4
    jb .Lset_under_4
    mov [rdi], esi
    mov [rdi + rdx - 4], esi
    ret
.Lset_under_4:
    cmp edx, 1
    jb .Lset_return
    mov [rdi], sil
    je .Lset_return
    mov [rdi + rdx - 2], si
.Lset_return:
    ret
    .cfi_endproc
    .size __wrap_memset, . - __wrap_memset
    .popsection
    "#,
    rep_threshold = const REP_THRESHOLD,
);

// `rcx` is the offset being compared, and bit `n` of `eax` a difference at `rcx + n`. The last vector
// overlaps the one before, so nothing outside the operands is read.
std::arch::global_asm!(
    r#"
    .pushsection .text.unsnarl_memcmp, "ax", @progbits
    .globl __wrap_memcmp, __wrap_bcmp
    .type __wrap_memcmp, @function
    .type __wrap_bcmp, @function
    .p2align 6
__wrap_memcmp:
__wrap_bcmp:
    .cfi_startproc
    xor ecx, ecx
    cmp rdx, 16
    jb .Lcompare_under_16
    sub rdx, 16
.Lcompare_loop:
    movdqu xmm0, [rdi + rcx]
    movdqu xmm1, [rsi + rcx]
    pcmpeqb xmm0, xmm1
    pmovmskb eax, xmm0
    xor eax, 0xffff
    jnz .Lcompare_locate
    cmp rcx, rdx
    je .Lcompare_return
    add rcx, 16
    cmp rcx, rdx
    cmova rcx, rdx
    jmp .Lcompare_loop
.Lcompare_locate:
    bsf eax, eax
    add rcx, rax
    movzx eax, byte ptr [rdi + rcx]
    movzx ecx, byte ptr [rsi + rcx]
    sub eax, ecx
.Lcompare_return:
    ret

.Lcompare_under_16:
    cmp edx, 8
    jb .Lcompare_under_8
    mov rax, [rdi]
    mov rcx, [rsi]
    cmp rax, rcx
    cmove rax, [rdi + rdx - 8]
    cmove rcx, [rsi + rdx - 8]
.Lcompare_words:
    bswap rax
    bswap rcx
    cmp rax, rcx
    seta al
    movzx eax, al
    sbb eax, 0
    ret
.Lcompare_under_8:
    cmp edx, 4
    jb .Lcompare_under_4
    mov eax, [rdi]
    mov ecx, [rsi]
    cmp eax, ecx
    cmove eax, [rdi + rdx - 4]
    cmove ecx, [rsi + rdx - 4]
    jmp .Lcompare_words
.Lcompare_under_4:
    xor eax, eax
.Lcompare_bytes:
    cmp ecx, edx
    je .Lcompare_return
    movzx eax, byte ptr [rdi + rcx]
    movzx r8d, byte ptr [rsi + rcx]
    inc ecx
    sub eax, r8d
    jz .Lcompare_bytes
    ret
    .cfi_endproc
    .size __wrap_memcmp, . - __wrap_memcmp
    .size __wrap_bcmp, . - __wrap_bcmp
    .popsection
    "#
);

// Aligned loads read past both ends of the string, but never into another page.
std::arch::global_asm!(
    r#"
    .pushsection .text.unsnarl_strlen, "ax", @progbits
    .globl __wrap_strlen
    .type __wrap_strlen, @function
    .p2align 6
__wrap_strlen:
    .cfi_startproc
    mov rax, rdi
    and rax, -16
    mov ecx, edi
    and ecx, 15
    pxor xmm0, xmm0
    pcmpeqb xmm0, [rax]
    pmovmskb edx, xmm0
    shr edx, cl
    shl edx, cl                     // Forget NULs before the string.
    test edx, edx
    jnz .Llength_found
.Llength_loop:
    add rax, 16
    pxor xmm0, xmm0
    pcmpeqb xmm0, [rax]
    pmovmskb edx, xmm0
    test edx, edx
    jz .Llength_loop
.Llength_found:
    bsf edx, edx
    add rax, rdx
    sub rax, rdi
    ret
    .cfi_endproc
    .size __wrap_strlen, . - __wrap_strlen
    .popsection
    "#
);

#[cfg(test)]
mod tests {
    use super::REP_THRESHOLD;

    unsafe extern "C" {
        fn __wrap_memmove(to: *mut u8, from: *const u8, length: usize) -> *mut u8;
        fn __wrap_memset(to: *mut u8, byte: i32, length: usize) -> *mut u8;
        fn __wrap_memcmp(left: *const u8, right: *const u8, length: usize) -> i32;
        fn __wrap_strlen(text: *const u8) -> usize;
    }

    fn lengths() -> impl Iterator<Item = usize> {
        (0..=330).chain(REP_THRESHOLD - 2..REP_THRESHOLD + 2).chain([5001])
    }

    /// No byte is zero, and the period is prime, so a misplaced vector shows.
    fn pattern(length: usize) -> Vec<u8> {
        (0..length).map(|index| (index % 251) as u8 + 1).collect()
    }

    #[test]
    fn memmove_copies_exactly_at_every_overlap() {
        for length in lengths() {
            let before = pattern(2 * length + 200);
            for distance in (0..=130).chain([length / 2, length.saturating_sub(1), length, length + 1]) {
                for (from, to) in [(19, 19 + distance), (19 + distance, 19)] {
                    let (mut expected, mut actual) = (before.clone(), before.clone());
                    expected[to..to + length].copy_from_slice(&before[from..from + length]);
                    let base = actual.as_mut_ptr();
                    // SAFETY: both ranges were just used as slices of a vector of this length.
                    unsafe { assert_eq!(__wrap_memmove(base.add(to), base.add(from), length), base.add(to)) };
                    assert!(actual == expected, "{length} bytes from {from} to {to}");
                }
            }
        }
    }

    #[test]
    fn memset_fills_exactly_with_the_low_byte() {
        for length in lengths() {
            let (mut expected, mut actual) = (pattern(length + 140), pattern(length + 140));
            expected[67..67 + length].fill(0xfe);
            let start = actual[67..].as_mut_ptr();
            // SAFETY: the range lies inside `actual`.
            assert_eq!(unsafe { __wrap_memset(start, 0x12fe, length) }, start);
            assert!(actual == expected, "{length} bytes");
        }
    }

    #[test]
    fn memcmp_orders_by_the_first_unsigned_difference() {
        for length in 0..80 {
            // A difference at `length` is outside the operands.
            for first in 0..=length {
                let (mut low, mut high) = (pattern(length + 2), pattern(length + 2));
                (low[first], high[first]) = (0x10, 0xf0);
                low[first + 1..].fill(0xff);
                // SAFETY: both vectors are longer than `length`.
                let compare = |a: &[u8], b: &[u8]| unsafe { __wrap_memcmp(a.as_ptr(), b.as_ptr(), length) };
                assert_eq!(compare(&high, &low).signum(), i32::from(first < length));
                assert_eq!(compare(&low, &high).signum(), -i32::from(first < length));
            }
        }
    }

    #[test]
    fn strlen_ignores_nuls_before_the_string() {
        for start in 0..32 {
            for length in 0..80 {
                let text = [vec![0; start], pattern(length), vec![0]].concat();
                // SAFETY: the string ends with a NUL inside `text`.
                assert_eq!(unsafe { __wrap_strlen(text[start..].as_ptr()) }, length);
            }
        }
    }
}
