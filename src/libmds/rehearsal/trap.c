#include "libmds/rehearsal/trap.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

/* A filter knows the one instruction that it lets through by the address that follows it. */
#define GATE(instructions)                                                                                   \
	__asm__(".pushsection .text\n.balign 16\n.globl mds_trap_pass, mds_trap_gate\n"                      \
	        ".hidden mds_trap_pass, mds_trap_gate\n.type mds_trap_pass, %function\n"                     \
	        "mds_trap_pass:\n" instructions "\nmds_trap_gate: ret\n.popsection")
extern const char mds_trap_gate[] __attribute__((visibility("hidden")));

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define ARGUMENT(machine, i) ((machine).gregs[(int[]){REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9}[i]])
#define RESULT(machine) ((machine).gregs[REG_RAX])
#define STACK(machine) ((uintptr_t)(machine).gregs[REG_RSP])
/* memcpy's "rep movsb" shows how far it will read, which saves a signal for each page. */
#define IS_COPYING(machine) (memcmp((void *)(machine).gregs[REG_RIP], "\xf3\xa4", 2) == 0) /* NOLINT */
#define READ_END(machine) (IS_COPYING(machine) ? (machine).gregs[REG_RSI] + (machine).gregs[REG_RCX] : 0)
GATE("mov (%rdi), %rax; mov 16(%rdi), %rsi; mov 24(%rdi), %rdx; mov 32(%rdi), %r10; mov 40(%rdi), %r8;"
     "mov 48(%rdi), %r9; mov 8(%rdi), %rdi; syscall");
#elif defined(__AARCH64EL__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define ARGUMENT(machine, i) ((machine).regs[i])
#define RESULT(machine) ((machine).regs[0])
#define STACK(machine) ((machine).sp)
#define READ_END(machine) 0
GATE("ldr x8, [x0]; ldp x4, x5, [x0, #40]; ldp x2, x3, [x0, #24]; ldp x0, x1, [x0, #8]; svc #0");
#else /* where every call fails, and so does the sandbox */
#define ARCHITECTURE 0
#define ARGUMENT(machine, i) 0
#define RESULT(machine) (*(long *)&(machine))
#define STACK(machine) 0
#define READ_END(machine) 0
const char mds_trap_gate[1];

long mds_trap_pass(const struct call *call __attribute__((unused)))
{
	return -ENOSYS;
}
#endif

#define MAX_INSTRUCTIONS 512

#define LOAD(field, half)                                                                                    \
	((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,                                              \
	                              offsetof(struct seccomp_data, field) + sizeof(uint32_t) * (half)))
#define IF(test, value, then, otherwise)                                                                     \
	((struct sock_filter)BPF_JUMP(BPF_JMP | (test) | BPF_K, (uint32_t)(value), then, otherwise))
#define RETURN(action) ((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, action))
#define ALLOW_WITH_FLAG(call, argument, flag)                                                                \
	LOAD(nr, 0), IF(BPF_JEQ, call, 0, 3), LOAD(args[argument], 0), IF(BPF_JSET, flag, 0, 1),             \
	    RETURN(SECCOMP_RET_ALLOW)

static trap_handler *handle;

static void on_signal(int signal, siginfo_t *info, void *context)
{
	mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
	struct call call = {
	    TRAP_FAULT, {{(long)info->si_addr, READ_END(*machine)}}, STACK(*machine), context};
	int saved = errno;

	if (signal == SIGSEGV && handle(&call) < 0)
		_exit(signal);
	if (signal == SIGSYS && info->si_code > 0) { /* not someone's kill */
		call.number = info->si_syscall;
		for (size_t i = 0; i < ARRAY_SIZE(call.arguments); i++)
			call.arguments[i] = (long)ARGUMENT(*machine, i);
		long result = handle(&call);
		result = result == REHEARSAL_CARRY_ON ? mds_trap_pass(&call) : result;
		RESULT(*machine) = (__typeof__(RESULT(*machine)))result;
	}
	errno = saved;
}

static void add_list(struct sock_fprog *program, const int *list, uint32_t action)
{
	for (; *list != TRAP_END && program->len + 2 < MAX_INSTRUCTIONS; list++) {
		program->filter[program->len++] = IF(BPF_JEQ, *list, 0, 1);
		program->filter[program->len++] = RETURN(action);
	}
}

int mds_trap_install(const int *allowed, const int *caught, const int *feigned, trap_handler *handler)
{
	struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NODEFER};
	uintptr_t gate = (uintptr_t)mds_trap_gate;
	/* clang-format off */
	struct sock_filter instructions[MAX_INSTRUCTIONS], start[] = {
		LOAD(arch, 0), IF(BPF_JEQ, ARCHITECTURE, 1, 0), RETURN(SECCOMP_RET_ERRNO | ENOSYS),
		LOAD(instruction_pointer, 0), IF(BPF_JEQ, gate, 0, 3),
		LOAD(instruction_pointer, 1), IF(BPF_JEQ, gate >> 32, 0, 1), RETURN(SECCOMP_RET_ALLOW),
		ALLOW_WITH_FLAG(SYS_clone, 0, CLONE_THREAD), ALLOW_WITH_FLAG(SYS_mmap, 3, MAP_ANONYMOUS), LOAD(nr, 0),
	};
	/* clang-format on */
	struct sock_fprog program = {ARRAY_SIZE(start), memcpy(instructions, start, sizeof(start))};

	add_list(&program, caught, SECCOMP_RET_TRAP);
	add_list(&program, allowed, SECCOMP_RET_ALLOW);
	add_list(&program, feigned, SECCOMP_RET_ERRNO);
	instructions[program.len++] = RETURN(SECCOMP_RET_ERRNO | ENOSYS);
	handle = handler;
	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGSYS, &action, NULL);
	KERNEL(prctl, PR_SET_NO_NEW_PRIVS, 1);
	/* Without the flag, kernels before 5.16 would slow the process down against speculation. */
	if (KERNEL(seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, (long)&program) == 0)
		return 0;
	return (int)KERNEL(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, (long)&program);
}
