package dev.agentquota.aop.selfcall;

import java.lang.classfile.CodeElement;
import java.lang.classfile.CodeModel;
import java.lang.classfile.Instruction;
import java.lang.classfile.Label;
import java.lang.classfile.Opcode;
import java.lang.classfile.TypeKind;
import java.lang.classfile.instruction.ArrayLoadInstruction;
import java.lang.classfile.instruction.ArrayStoreInstruction;
import java.lang.classfile.instruction.BranchInstruction;
import java.lang.classfile.instruction.ConstantInstruction;
import java.lang.classfile.instruction.ConvertInstruction;
import java.lang.classfile.instruction.DiscontinuedInstruction;
import java.lang.classfile.instruction.ExceptionCatch;
import java.lang.classfile.instruction.FieldInstruction;
import java.lang.classfile.instruction.IncrementInstruction;
import java.lang.classfile.instruction.InvokeDynamicInstruction;
import java.lang.classfile.instruction.InvokeInstruction;
import java.lang.classfile.instruction.LabelTarget;
import java.lang.classfile.instruction.LineNumber;
import java.lang.classfile.instruction.LoadInstruction;
import java.lang.classfile.instruction.LookupSwitchInstruction;
import java.lang.classfile.instruction.MonitorInstruction;
import java.lang.classfile.instruction.NewMultiArrayInstruction;
import java.lang.classfile.instruction.NewObjectInstruction;
import java.lang.classfile.instruction.NewPrimitiveArrayInstruction;
import java.lang.classfile.instruction.NewReferenceArrayInstruction;
import java.lang.classfile.instruction.NopInstruction;
import java.lang.classfile.instruction.OperatorInstruction;
import java.lang.classfile.instruction.ReturnInstruction;
import java.lang.classfile.instruction.StackInstruction;
import java.lang.classfile.instruction.StoreInstruction;
import java.lang.classfile.instruction.SwitchCase;
import java.lang.classfile.instruction.TableSwitchInstruction;
import java.lang.classfile.instruction.ThrowInstruction;
import java.lang.classfile.instruction.TypeCheckInstruction;
import java.lang.constant.ClassDesc;
import java.lang.constant.DirectMethodHandleDesc;
import java.lang.constant.DirectMethodHandleDesc.Kind;
import java.lang.constant.MethodTypeDesc;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * The bytecode of one method, reduced to the data flow of one object: the bean.
 *
 * <p>This is the JVM verifier's data-flow analysis with a one-bit type. A slot holds the bean only if it does on every
 * path. A value from a field, an array or a call never does, so a proxy is never mistaken for the bean.
 */
record MethodBytecode(String owner, CodeModel code) {
    private static final ClassDesc LAMBDA_METAFACTORY = ClassDesc.of("java.lang.invoke.LambdaMetafactory");

    /**
     * A call that receives the bean. Creating a lambda or a method reference counts as calling it.
     *
     * @param virtual whether the call is dispatched on the receiver's class
     * @param beanSlots the argument slots that hold the bean; a receiver is slot 0
     */
    record CallInstruction(String owner, String name, String descriptor, boolean virtual, BitSet beanSlots, int line) {}

    /**
     * Returns the calls that definitely receive the bean.
     *
     * @param beanSlots the method's argument slots that hold the bean
     * @param outerIsBean whether the bean is the enclosing instance of the method's class
     */
    List<CallInstruction> findCalls(BitSet beanSlots, boolean outerIsBean) {
        DataFlowAnalysis analysis = new DataFlowAnalysis(outerIsBean);
        do {
            analysis.runPass(beanSlots);
        } while (analysis.changed);
        return analysis.calls.values().stream()
                .filter(call -> !call.beanSlots.isEmpty())
                .toList();
    }

    /** Repeats passes over the code until no backward jump changes a frame. */
    private final class DataFlowAnalysis {
        final boolean outerIsBean;
        final List<CodeElement> elements = code.elementList();
        final Map<Label, Integer> labelIndexes = new HashMap<>();
        final Map<Integer, BytecodeFrame> framesByJumpTarget = new HashMap<>();
        final Map<Integer, CallInstruction> calls = new TreeMap<>();
        BytecodeFrame frame = new BytecodeFrame(new BitSet());
        int index;
        int line;
        boolean reachable;
        boolean changed;

        DataFlowAnalysis(boolean outerIsBean) {
            this.outerIsBean = outerIsBean;
            for (int i = 0; i < elements.size(); i++) {
                if (elements.get(i) instanceof LabelTarget target) {
                    labelIndexes.put(target.label(), i);
                }
            }
        }

        void runPass(BitSet beanSlots) {
            frame = new BytecodeFrame(beanSlots);
            reachable = true;
            changed = false;
            line = 0;
            for (index = 0; index < elements.size(); index++) {
                BytecodeFrame incomingFrame = framesByJumpTarget.get(index);
                if (incomingFrame != null) {
                    frame = reachable ? frame : incomingFrame.copy();
                    frame.intersectWith(incomingFrame);
                    reachable = true;
                }
                if (elements.get(index) instanceof LineNumber lineNumber) {
                    line = lineNumber.line();
                } else if (reachable && elements.get(index) instanceof Instruction instruction) {
                    for (ExceptionCatch handler : code.exceptionHandlers()) {
                        if (getLabelIndex(handler.tryStart()) <= index && index < getLabelIndex(handler.tryEnd())) {
                            mergeIntoTarget(handler.handler(), frame.createHandlerFrame());
                        }
                    }
                    executeInstruction(instruction);
                }
            }
        }

        private void mergeIntoTarget(Label label, BytecodeFrame sourceFrame) {
            int target = getLabelIndex(label);
            BytecodeFrame existingFrame = framesByJumpTarget.putIfAbsent(target, sourceFrame.copy());
            changed |= (existingFrame == null || existingFrame.intersectWith(sourceFrame)) && target <= index;
        }

        private int getLabelIndex(Label label) {
            return labelIndexes.getOrDefault(label, elements.size());
        }

        private void executeInstruction(Instruction instruction) {
            switch (instruction) {
                case LoadInstruction load ->
                    frame.loadLocal(load.slot(), load.typeKind().slotSize());
                case StoreInstruction store ->
                    frame.storeLocal(store.slot(), store.typeKind().slotSize());
                case ConstantInstruction constant ->
                    replaceSlots(0, constant.typeKind().slotSize());
                case ConvertInstruction convert ->
                    replaceSlots(convert.fromType().slotSize(), convert.toType().slotSize());
                case ArrayLoadInstruction load ->
                    replaceSlots(2, load.typeKind().slotSize());
                case ArrayStoreInstruction store ->
                    replaceSlots(2 + store.typeKind().slotSize(), 0);
                case NewObjectInstruction _ -> replaceSlots(0, 1);
                case NewPrimitiveArrayInstruction _, NewReferenceArrayInstruction _ -> replaceSlots(1, 1);
                case NewMultiArrayInstruction array -> replaceSlots(array.dimensions(), 1);
                case MonitorInstruction _ -> replaceSlots(1, 0);
                case TypeCheckInstruction check when check.opcode() == Opcode.INSTANCEOF -> replaceSlots(1, 1);
                case TypeCheckInstruction _, IncrementInstruction _, NopInstruction _ -> {}
                case OperatorInstruction operator -> executeOperator(operator);
                case StackInstruction stack -> executeStackOperation(stack.opcode());
                case FieldInstruction field -> executeFieldAccess(field);
                case InvokeInstruction invoke -> executeInvoke(invoke);
                case InvokeDynamicInstruction invoke -> executeInvokeDynamic(invoke);
                case BranchInstruction branch -> executeBranch(branch);
                case TableSwitchInstruction table -> executeSwitch(table.cases(), table.defaultTarget());
                case LookupSwitchInstruction lookup -> executeSwitch(lookup.cases(), lookup.defaultTarget());
                case ReturnInstruction _, ThrowInstruction _ -> reachable = false;
                case DiscontinuedInstruction _ ->
                    throw new IllegalArgumentException("Unsupported opcode: " + instruction.opcode());
            }
        }

        /** Pops {@code popCount} slots, then pushes {@code pushCount} slots that do not hold the bean. */
        private void replaceSlots(int popCount, int pushCount) {
            frame.adjustDepth(-popCount);
            frame.adjustDepth(pushCount);
        }

        private void executeOperator(OperatorInstruction operator) {
            int size = operator.typeKind().slotSize();
            switch (operator.opcode()) {
                case ARRAYLENGTH, INEG, LNEG, FNEG, DNEG -> replaceSlots(size, size);
                case LSHL, LSHR, LUSHR -> replaceSlots(3, 2);
                case LCMP, DCMPL, DCMPG -> replaceSlots(4, 1);
                default -> replaceSlots(2 * size, size);
            }
        }

        private void executeStackOperation(Opcode opcode) {
            switch (opcode) {
                case POP -> replaceSlots(1, 0);
                case POP2 -> replaceSlots(2, 0);
                case SWAP -> {
                    frame.duplicateSlots(1, 1);
                    replaceSlots(1, 0);
                }
                default -> {
                    int variant = opcode.bytecode() - Opcode.DUP.bytecode(); // DUP, DUP_X1, ... DUP2_X2
                    frame.duplicateSlots(variant / 3 + 1, variant % 3);
                }
            }
        }

        private void executeFieldAccess(FieldInstruction field) {
            int size = getSlotSize(field.typeSymbol());
            switch (field.opcode()) {
                case GETSTATIC -> replaceSlots(0, size);
                case PUTSTATIC -> replaceSlots(size, 0);
                case PUTFIELD -> replaceSlots(size + 1, 0);
                default -> {
                    replaceSlots(1, size - 1);
                    frame.push(outerIsBean
                            && field.name().equalsString("this$0")
                            && field.owner().asInternalName().equals(owner));
                }
            }
        }

        private void executeBranch(BranchInstruction branch) {
            int operandCount = switch (branch.opcode()) {
                case GOTO, GOTO_W -> 0;
                case IF_ICMPEQ, IF_ICMPNE, IF_ICMPLT, IF_ICMPGE, IF_ICMPGT, IF_ICMPLE, IF_ACMPEQ, IF_ACMPNE -> 2;
                default -> 1;
            };
            replaceSlots(operandCount, 0);
            mergeIntoTarget(branch.target(), frame);
            reachable = operandCount > 0;
        }

        private void executeSwitch(List<SwitchCase> cases, Label defaultTarget) {
            replaceSlots(1, 0);
            cases.forEach(switchCase -> mergeIntoTarget(switchCase.target(), frame));
            mergeIntoTarget(defaultTarget, frame);
            reachable = false;
        }

        private void executeInvoke(InvokeInstruction invoke) {
            Opcode opcode = invoke.opcode();
            BitSet beanSlots = popArgumentsAndPushResult(invoke.typeSymbol(), opcode != Opcode.INVOKESTATIC);
            boolean virtual = opcode == Opcode.INVOKEVIRTUAL || opcode == Opcode.INVOKEINTERFACE;
            calls.put(
                    index,
                    new CallInstruction(
                            invoke.owner().asInternalName(),
                            invoke.name().stringValue(),
                            invoke.type().stringValue(),
                            virtual,
                            beanSlots,
                            line));
        }

        /** A lambda's captured values become the first arguments of its body. */
        private void executeInvokeDynamic(InvokeDynamicInstruction invoke) {
            BitSet beanSlots = popArgumentsAndPushResult(invoke.typeSymbol(), false);
            if (invoke.bootstrapMethod().owner().equals(LAMBDA_METAFACTORY)
                    && invoke.bootstrapArgs().get(1) instanceof DirectMethodHandleDesc body
                    && body.kind() != Kind.CONSTRUCTOR) {
                boolean virtual = body.kind() == Kind.VIRTUAL || body.kind() == Kind.INTERFACE_VIRTUAL;
                String descriptor = body.owner().descriptorString();
                String bodyOwner = descriptor.substring(1, descriptor.length() - 1);
                calls.put(
                        index,
                        new CallInstruction(
                                bodyOwner, body.methodName(), body.lookupDescriptor(), virtual, beanSlots, line));
            }
        }

        /** Returns the argument slots that hold the bean. */
        private BitSet popArgumentsAndPushResult(MethodTypeDesc type, boolean hasReceiver) {
            int argumentSlotCount = type.parameterList().stream()
                    .mapToInt(MethodBytecode::getSlotSize)
                    .sum();
            BitSet beanSlots = frame.pop(argumentSlotCount + (hasReceiver ? 1 : 0));
            frame.adjustDepth(getSlotSize(type.returnType()));
            return beanSlots;
        }
    }

    private static int getSlotSize(ClassDesc type) {
        return TypeKind.from(type).slotSize();
    }
}
