/* Calls that may give a descriptor to another process, and that otherwise need no hook. See sample.h.
 *
 * C can't pass on a list of arguments, nor return twice from vfork. So each of these saves the registers that
 * hold arguments, calls before_child, and jumps to libc's function.
 */
#include "preload/hooks/hooks.h"

__attribute__((used)) static void *before_child(struct hook *hook)
{
	hook_before_child();
	return hook_next(hook);
}

#ifdef __x86_64__
#define ENTER(name) "endbr64; lea hidden_" name "(%rip), %r11; jmp pass_on;"
#define PASS_ON                                                                                              \
	"push %rax; push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9;"                         \
	"mov %r11, %rdi; call before_child; mov %rax, %r11;"                                                 \
	"pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi; pop %rax; jmp *%r11;"
#elif defined(__aarch64__)
#define ENTER(name) "hint 34; adrp x9, hidden_" name "; add x9, x9, :lo12:hidden_" name "; b pass_on;"
#define PASS_ON                                                                                              \
	"stp x29, x30, [sp, -80]!; stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48];"        \
	"stp x6, x7, [sp, 64]; mov x0, x9; bl before_child; mov x16, x0; ldp x6, x7, [sp, 64];"              \
	"ldp x4, x5, [sp, 48]; ldp x2, x3, [sp, 32]; ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 80; br x16;"
#endif

#if SAMPLE_STAND_INS
#define CODE(text) __asm__(".pushsection .text; .balign 16;" text ".popsection")
#define CHILD_HOOK(name)                                                                                     \
	HOOK_RECORD __attribute__((used)) hidden_##name = {#name, NULL, NULL};                               \
	CODE(".globl " #name "; .type " #name ", %function; " #name ":" ENTER(#name))

CODE("pass_on:" PASS_ON);

CHILD_HOOK(vfork);
CHILD_HOOK(_Fork);
CHILD_HOOK(clone);
CHILD_HOOK(system);
CHILD_HOOK(popen);
CHILD_HOOK(execveat);
CHILD_HOOK(fexecve);
CHILD_HOOK(sendmmsg);
#endif
