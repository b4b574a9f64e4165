/* What the caught system calls do in a rehearsal. Each returns 0 or -errno. */
#pragma once

int mds_calls_catch_opens(void);
int mds_calls_catch_reads(void);
