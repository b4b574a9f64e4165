/* What the caught system calls do in a rehearsal. Each returns 0 or -errno. */
#pragma once

/* Also refuses the calls that would change a file by its name, for kernels that have no Landlock. */
int mds_calls_catch_opens(void);
int mds_calls_catch_reads(void);
