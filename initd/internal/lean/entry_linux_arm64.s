#include "textflag.h"

// See lean.go. The stack holds argc, the arguments, a nil, the variables and a nil.
TEXT initd_entry(SB), NOSPLIT|NOFRAME, $0
	MOVD 0(RSP), R4
	ADD  $16, RSP, R5
	ADD  R4<<3, R5, R5
	MOVD $0x4d494c4d454d4f47, R8 // "GOMEMLIM"
	MOVD $0x3d47554245444f47, R9 // "GODEBUG="
	MOVD $1, R10

next:
	MOVD.P 8(R5), R6
	CBZ    R6, done

	// Eight bytes can be read at any variable, because the kernel ends the stack with that many zeros.
	MOVD (R6), R7
	CMP  R7, R8
	BEQ  hide
	CMP  R7, R9
	BNE  next

hide:
	MOVB R10, (R6)
	B    next

done:
	JMP _rt0_arm64_linux(SB)
