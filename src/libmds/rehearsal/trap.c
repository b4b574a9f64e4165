#include "libmds/rehearsal/trap.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/macros.h"

long mds_trap_pass(const struct call *call)
{
	const long *a = call->arguments;
	long result = syscall(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);

	return result == -1 ? -errno : result;
}

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define ARGUMENT(machine, i) ((machine).gregs[(int[]){REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9}[i]])
#define RESULT(machine) ((machine).gregs[REG_RAX])
#define STACK(machine) ((machine).gregs[REG_RSP])
#elif defined(__AARCH64EL__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define ARGUMENT(machine, i) ((machine).regs[i])
#define RESULT(machine) ((machine).regs[0])
#define STACK(machine) ((machine).sp)
#endif

#ifdef ARCHITECTURE

#define MAX_CALLS 16
/* Caught once, to find the instruction in syscall(). No real call of it has this argument. */
#define PROBE_CALL SYS_getpgid
#define PROBE_ARGUMENT 0x7fffffff

#define LOAD(field, half)                                                                                    \
	((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,                                              \
	                              offsetof(struct seccomp_data, field) + sizeof(uint32_t) * (half)))
#define IF(test, value, then, otherwise)                                                                     \
	((struct sock_filter)BPF_JUMP(BPF_JMP | (test) | BPF_K, (uint32_t)(value), then, otherwise))
#define RETURN(action) ((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, action))

static trap_handler *handle;
static volatile uintptr_t exempt;

uintptr_t mds_trap_stack(const void *context)
{
	return (uintptr_t)STACK(((const ucontext_t *)context)->uc_mcontext);
}

static void on_call(int signal, siginfo_t *info, void *context)
{
	mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
	struct call call = {.number = info->si_syscall, .stack = mds_trap_stack(context)};
	int saved = errno;

	(void)signal;
	if (info->si_code <= 0) /* someone's kill */
		return;
	if (call.number == PROBE_CALL) {
		exempt = (uintptr_t)info->si_call_addr;
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(call.arguments); i++)
		call.arguments[i] = (long)ARGUMENT(*machine, i);
	RESULT(*machine) = (__typeof__(RESULT(*machine)))handle(&call);
	errno = saved;
}

static int install(struct sock_filter *filter, size_t length)
{
	struct sock_fprog program = {(unsigned short)length, filter};

	/* Without the flag, kernels before 5.16 would slow the process down against speculation. */
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0 ||
	    (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program) < 0 &&
	     prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0))
		return -errno;
	return 0;
}

static int find_exempt_instruction(void)
{
	struct sigaction action = {.sa_sigaction = on_call, .sa_flags = SA_SIGINFO | SA_NODEFER};
	struct sock_filter filter[] = {
	    LOAD(nr, 0),
	    IF(BPF_JEQ, PROBE_CALL, 0, 3),
	    LOAD(args[0], 0),
	    IF(BPF_JEQ, PROBE_ARGUMENT, 0, 1),
	    RETURN(SECCOMP_RET_TRAP),
	    RETURN(SECCOMP_RET_ALLOW),
	};
	int status = sigaction(SIGSYS, &action, NULL) < 0 ? -errno : install(filter, ARRAY_SIZE(filter));

	if (status < 0)
		return status;
	syscall(PROBE_CALL, PROBE_ARGUMENT);
	return exempt ? 0 : -ENOSYS;
}

static int filter_calls(const long *numbers, size_t count, uint32_t action)
{
	int status = count > MAX_CALLS ? -E2BIG : exempt ? 0 : find_exempt_instruction();

	if (status < 0)
		return status;
	const struct sock_filter head[] = {
	    LOAD(arch, 0),
	    IF(BPF_JEQ, ARCHITECTURE, 0, 8),
	    LOAD(instruction_pointer, 0),
	    IF(BPF_JEQ, exempt, 0, 2),
	    LOAD(instruction_pointer, 1),
	    IF(BPF_JEQ, exempt >> 32, 4, 0),
	    LOAD(nr, 0),
	    IF(BPF_JEQ, SYS_mmap, 0, 3),
	    LOAD(args[3], 0),
	    IF(BPF_JSET, MAP_ANONYMOUS, 0, 1),
	    RETURN(SECCOMP_RET_ALLOW),
	    LOAD(nr, 0),
	};
	struct sock_filter filter[ARRAY_SIZE(head) + MAX_CALLS + 2];
	size_t length = 0;

	for (; length < ARRAY_SIZE(head); length++)
		filter[length] = head[length];
	for (size_t i = 0; i < count; i++)
		filter[length++] = IF(BPF_JEQ, numbers[i], (uint8_t)(count - i), 0);
	filter[length++] = RETURN(SECCOMP_RET_ALLOW);
	filter[length++] = RETURN(action);
	return install(filter, length);
}

int mds_trap_calls(const long *numbers, size_t count, trap_handler *handler)
{
	handle = handler;
	return filter_calls(numbers, count, SECCOMP_RET_TRAP);
}

int mds_trap_refuse(const long *numbers, size_t count, int error)
{
	return filter_calls(numbers, count, SECCOMP_RET_ERRNO | (uint32_t)error);
}

#else

uintptr_t mds_trap_stack(const void *context)
{
	(void)context;
	return 0;
}

int mds_trap_calls(const long *numbers, size_t count, trap_handler *handler)
{
	(void)numbers, (void)count, (void)handler;
	return -ENOSYS;
}

int mds_trap_refuse(const long *numbers, size_t count, int error)
{
	(void)numbers, (void)count, (void)error;
	return -ENOSYS;
}

#endif
