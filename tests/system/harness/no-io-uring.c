/* no-io-uring COMMAND...: runs COMMAND with io_uring refused. */
#include <stdio.h>
#include <unistd.h>

#include "tests/system/harness/no-io-uring.h"

int main(int argc, char **argv)
{
	if (argc < 2) {
		fputs("usage: no-io-uring COMMAND...\n", stderr);
		return 2;
	}
	if (refuse_io_uring() < 0) {
		perror("no-io-uring: seccomp");
		return 125;
	}
	execvp(argv[1], argv + 1);
	perror(argv[1]);
	return 127;
}
