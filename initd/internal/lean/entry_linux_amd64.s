#include "textflag.h"

// See lean.go. The stack holds argc, the arguments, a nil, the variables and a nil.
TEXT initd_entry(SB), NOSPLIT|NOFRAME, $0
	MOVQ 0(SP), AX
	LEAQ 16(SP)(AX*8), SI
	MOVQ $0x4d494c4d454d4f47, R8 // "GOMEMLIM"
	MOVQ $0x3d47554245444f47, R9 // "GODEBUG="

next:
	MOVQ  (SI), DI
	ADDQ  $8, SI
	TESTQ DI, DI
	JZ    done

	// Eight bytes can be read at any variable, because the kernel ends the stack with that many zeros.
	CMPQ (DI), R8
	JEQ  hide
	CMPQ (DI), R9
	JNE  next

hide:
	MOVB $1, (DI)
	JMP  next

done:
	JMP _rt0_amd64_linux(SB)
