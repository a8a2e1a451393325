#include "textflag.h"

// See main.go.
TEXT exit_entry(SB), NOSPLIT|NOFRAME, $0
	MOVQ $1, AX // write
	MOVQ $1, DI
	MOVQ ·message+0(SB), SI
	MOVQ ·message+8(SB), DX
	SYSCALL

	MOVQ $231, AX // exit_group
	MOVQ $0, DI
	SYSCALL
