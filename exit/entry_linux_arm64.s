#include "textflag.h"

// See main.go.
TEXT exit_entry(SB), NOSPLIT|NOFRAME, $0
	MOVD $64, R8 // write
	MOVD $1, R0
	MOVD ·message+0(SB), R1
	MOVD ·message+8(SB), R2
	SVC

	MOVD $94, R8 // exit_group
	MOVD $0, R0
	SVC
