/* The parsers are private, since the kernel alone gives them lines. */
#include "base/proc.c" /* NOLINT(bugprone-suspicious-include) */

static int look_at_mapping(void *line, const struct proc_mapping *mapping)
{
	if (strlen(mapping->access) < 4 || !*mapping->path || !strstr(line, mapping->path))
		abort();
	return 0;
}

static int look_at_lock(void *line, const struct proc_lock *lock)
{
	if (!strstr(line, lock->range.l_type == F_RDLCK ? "READ" : "WRITE"))
		abort();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *line = strndup((const char *)data, size);
	struct visitor visitor = {look_at_mapping, look_at_lock, line};

	parse_mapping(&visitor, line);
	parse_lock(&visitor, line);
	free(line);
	return 0;
}
