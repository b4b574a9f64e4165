/* As much of Criterion as our tests use, for the ThreadSanitizer build alone.
 *
 * The real one can't start there, because it maps memory at addresses that the sanitizer keeps for itself.
 * This runs each test of the threads_* suites in a process of its own, and ends with Criterion's summary.
 */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CR_SKIPPED 77

struct cr_entry {
	struct cr_entry *next;
	const char *suite, *name; /* a suite's own entry has no name */
	void (*body)(void), (*init)(void), (*fini)(void);
	unsigned timeout;
};

/* Weak, like main, so that every file of tests shares one. */
__attribute__((weak)) struct cr_entry *cr_entries;

#define CR_REGISTER(id, ...)                                                                                 \
	__attribute__((constructor)) static void id(void)                                                    \
	{                                                                                                    \
		static struct cr_entry entry = {__VA_ARGS__};                                                \
		entry.next = cr_entries;                                                                     \
		cr_entries = &entry;                                                                         \
	}
#define TestSuite(group, ...) CR_REGISTER(cr_add_##group, .suite = #group, __VA_ARGS__) struct cr_entry
#define Test(group, test, ...)                                                                               \
	static void cr_run_##group##_##test(void);                                                           \
	CR_REGISTER(cr_add_##group##_##test, .suite = #group, .name = #test,                                 \
	            .body = cr_run_##group##_##test, __VA_ARGS__)                                            \
	static void cr_run_##group##_##test(void)

static inline void cr_check(bool holds, const char *file, int line, const char *condition)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: assertion failed: %s\n", file, line, condition);
	_exit(1);
}

#define cr_assert(condition, ...) cr_check(!!(condition), __FILE__, __LINE__, #condition)
#define cr_assert_fail(...) cr_assert(false)
#define cr_assert_not(condition, ...) cr_assert(!(condition))
#define cr_assert_null(pointer, ...) cr_assert(!(pointer))
#define cr_assert_not_null(pointer, ...) cr_assert(pointer)
#define cr_assert_eq(a, b, ...) cr_assert((a) == (b))
#define cr_assert_neq(a, b, ...) cr_assert((a) != (b))
#define cr_assert_lt(a, b, ...) cr_assert((a) < (b))
#define cr_assert_leq(a, b, ...) cr_assert((a) <= (b))
#define cr_assert_gt(a, b, ...) cr_assert((a) > (b))
#define cr_assert_geq(a, b, ...) cr_assert((a) >= (b))
#define cr_assert_float_eq(a, b, margin, ...) cr_assert(fabs((double)(a) - (double)(b)) <= (margin))
#define cr_assert_str_eq(a, b, ...) cr_assert(strcmp(a, b) == 0)
#define cr_assert_str_neq(a, b, ...) cr_assert(strcmp(a, b) != 0)
#define cr_assert_str_empty(text, ...) cr_assert_str_eq(text, "")
#define cr_assert_arr_eq(a, b, size, ...) cr_assert(memcmp(a, b, size) == 0)
#define cr_assert_arr_neq(a, b, size, ...) cr_assert(memcmp(a, b, size) != 0)
#define cr_expect cr_assert
#define cr_expect_eq cr_assert_eq
#define cr_expect_gt cr_assert_gt
#define cr_expect_not cr_assert_not
#define cr_expect_str_eq cr_assert_str_eq
#define cr_skip_test(...) _exit(CR_SKIPPED)

static inline void cr_call(void (*function)(void))
{
	if (function)
		function();
}

/* Returns the test's wait status. */
static inline int cr_run(const struct cr_entry *test)
{
	struct cr_entry suite = {0};
	int status = -1;

	for (const struct cr_entry *entry = cr_entries; entry; entry = entry->next)
		if (!entry->name && strcmp(entry->suite, test->suite) == 0)
			suite = *entry;
	pid_t child = fork();
	if (child == 0) {
		alarm(test->timeout ? test->timeout : suite.timeout);
		cr_call(suite.init);
		cr_call(test->init);
		test->body();
		cr_call(test->fini);
		cr_call(suite.fini);
		exit(0);
	}
	waitpid(child, &status, 0);
	return status;
}

__attribute__((weak)) int main(void)
{
	unsigned passed = 0, failed = 0;

	for (const struct cr_entry *test = cr_entries; test; test = test->next) {
		if (!test->name || strncmp(test->suite, "threads_", strlen("threads_")) != 0)
			continue;
		int status = cr_run(test);
		bool skipped = WIFEXITED(status) && WEXITSTATUS(status) == CR_SKIPPED;

		passed += status == 0;
		failed += status != 0 && !skipped;
		if (status != 0)
			fprintf(stderr, "[%s] %s::%s\n", skipped ? "SKIP" : "FAIL", test->suite, test->name);
	}
	printf("Synthesis: Tested: %u | Passing: %u | Failing: %u\n", passed + failed, passed, failed);
	return failed != 0;
}
