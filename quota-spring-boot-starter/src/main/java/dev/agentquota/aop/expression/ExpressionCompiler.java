package dev.agentquota.aop.expression;

import static java.util.Objects.requireNonNull;

import dev.agentquota.aop.model.MethodDeclaration;
import java.lang.reflect.Method;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.NativeDetector;
import org.springframework.core.ParameterNameDiscoverer;
import org.springframework.core.ResolvableType;
import org.springframework.expression.EvaluationContext;
import org.springframework.expression.ParseException;
import org.springframework.expression.spel.SpelCompilerMode;
import org.springframework.expression.spel.SpelNode;
import org.springframework.expression.spel.SpelParserConfiguration;
import org.springframework.expression.spel.ast.BeanReference;
import org.springframework.expression.spel.ast.CompoundExpression;
import org.springframework.expression.spel.ast.Literal;
import org.springframework.expression.spel.ast.MethodReference;
import org.springframework.expression.spel.ast.OpDivide;
import org.springframework.expression.spel.ast.Projection;
import org.springframework.expression.spel.ast.PropertyOrFieldReference;
import org.springframework.expression.spel.ast.Selection;
import org.springframework.expression.spel.ast.SpelNodeImpl;
import org.springframework.expression.spel.ast.VariableReference;
import org.springframework.expression.spel.standard.SpelExpression;
import org.springframework.expression.spel.standard.SpelExpressionParser;

/**
 * Compiles SpEL into {@link CompiledExpression}s and detects unresolvable names at startup. An expression that is a
 * single variable reads its argument directly; SpEL compiles any other to bytecode, where it can, after enough
 * evaluations.
 */
public final class ExpressionCompiler {
    /** The kind of value that an expression produces. */
    public enum Purpose {
        VALUE,
        ESTIMATE,
        ACTUAL
    }

    private static final Pattern LONG_LITERAL = Pattern.compile("\\d{10,}");

    private final ParameterNameDiscoverer parameterNames = new DefaultParameterNameDiscoverer();
    private final Predicate<String> isBean;
    private final Function<MethodDeclaration, ResolvableType> resultTypeResolver;
    private final SpelExpressionParser parser;
    private final EvaluationContext sharedContext;

    @SuppressWarnings("deprecation") // its replacement does not exist in Spring Framework 7.0
    public ExpressionCompiler(
            ConfigurableBeanFactory beanFactory,
            Predicate<String> isBean,
            Function<MethodDeclaration, ResolvableType> resultTypeResolver) {
        this.resultTypeResolver = resultTypeResolver;
        this.isBean = isBean;
        SpelCompilerMode mode = NativeDetector.inNativeImage() ? SpelCompilerMode.OFF : SpelCompilerMode.MIXED;
        this.parser = new SpelExpressionParser(new SpelParserConfiguration(mode, beanFactory.getBeanClassLoader()));
        this.sharedContext = InvocationEvaluationContext.createSharedContext(beanFactory);
    }

    /**
     * Parses and validates an expression.
     *
     * @param source the annotated element; an interface may name the parameters differently from the bean
     * @throws IllegalArgumentException if it is malformed, or references an unknown variable, member or bean
     */
    public CompiledExpression compile(String text, Purpose purpose, MethodDeclaration declaration, Object source) {
        SpelExpression expression;
        Map<String, Integer> usedVariables = new LinkedHashMap<>();
        try {
            expression = parser.parseRaw(LONG_LITERAL.matcher(text).matches() ? text + "L" : text);
            checkNode(
                    expression.getAST(), true, collectVariables(purpose, declaration.method(), source), usedVariables);
            MemberReferenceChecker.checkMembers(
                    expression.getAST(), name -> getVariableType(usedVariables.get(name), declaration));
        } catch (ParseException | IllegalArgumentException e) {
            throw new IllegalArgumentException("cannot read the expression \"" + text + "\": " + e.getMessage(), e);
        }
        SpelNode root = expression.getAST();
        if (root instanceof Literal literal) {
            return new CompiledExpression.Constant(literal.getLiteralValue().getValue());
        }
        String[] names = usedVariables.keySet().stream().map(String::intern).toArray(String[]::new);
        int[] argumentIndexes =
                usedVariables.values().stream().mapToInt(Integer::intValue).toArray();
        if (root instanceof VariableReference) {
            int argumentIndex = argumentIndexes[0];
            return (arguments, result) ->
                    argumentIndex == InvocationEvaluationContext.RESULT_INDEX ? result : arguments[argumentIndex];
        }
        if (purpose != Purpose.VALUE) {
            useDoubleDivision(root);
        }
        return (arguments, result) -> expression.getValue(
                new InvocationEvaluationContext(sharedContext, names, argumentIndexes, arguments, result));
    }

    private ResolvableType getVariableType(@Nullable Integer argumentIndex, MethodDeclaration declaration) {
        if (argumentIndex == null) {
            return ResolvableType.NONE;
        }
        return argumentIndex == InvocationEvaluationContext.RESULT_INDEX
                ? resultTypeResolver.apply(declaration)
                : ResolvableType.forMethodParameter(declaration.method(), argumentIndex, declaration.type());
    }

    private Map<String, Integer> collectVariables(Purpose purpose, Method method, Object source) {
        Map<String, Integer> variables = new LinkedHashMap<>();
        if (purpose == Purpose.ACTUAL) {
            variables.put("result", InvocationEvaluationContext.RESULT_INDEX);
        }
        for (Method candidate : source instanceof Method annotated ? List.of(annotated, method) : List.of(method)) {
            @Nullable String[] names = parameterNames.getParameterNames(candidate);
            for (int i = 0; names != null && i < names.length; i++) {
                variables.putIfAbsent(names[i], i);
            }
        }
        for (int i = 0; i < method.getParameterCount(); i++) {
            variables.putIfAbsent("p" + i, i);
            variables.putIfAbsent("a" + i, i);
        }
        return variables;
    }

    /**
     * Validates a node. {@code atRoot} is false if the node is evaluated against another value or against collection
     * elements.
     */
    private void checkNode(
            SpelNode node, boolean atRoot, Map<String, Integer> knownVariables, Map<String, Integer> usedVariables) {
        if (node instanceof VariableReference) {
            String name = node.toStringAST().substring(1);
            Integer argumentIndex = knownVariables.get(name);
            if (argumentIndex != null) {
                usedVariables.put(name, argumentIndex);
            } else if (atRoot || !name.equals("this")) {
                throw new IllegalArgumentException(describeUnknownVariable(name, knownVariables.keySet()));
            }
        } else if (node instanceof BeanReference) {
            String name = node.toStringAST().replaceAll("^@|'", "");
            if (!isBean.test(name)) {
                throw new IllegalArgumentException("there is no bean named '" + name + "'");
            }
        } else if (atRoot && (node instanceof PropertyOrFieldReference || node instanceof MethodReference)) {
            throw new IllegalArgumentException("'" + node.toStringAST() + "' has no receiver. "
                    + "Write an argument as #name, a bean as @name and plain text as 'text'");
        }
        for (int i = 0; i < node.getChildCount(); i++) {
            SpelNode child = node.getChild(i);
            if (node instanceof CompoundExpression && i > 0) {
                checkStep(child, atRoot, knownVariables, usedVariables);
            } else {
                checkNode(child, atRoot, knownVariables, usedVariables);
            }
        }
    }

    private void checkStep(
            SpelNode step, boolean atRoot, Map<String, Integer> knownVariables, Map<String, Integer> usedVariables) {
        boolean iteratesElements = step instanceof Selection || step instanceof Projection;
        for (int i = 0; i < step.getChildCount(); i++) {
            SpelNode child = step.getChild(i);
            // An unquoted identifier in an indexer is a map key.
            boolean isMapKey = !(step instanceof MethodReference) && child instanceof PropertyOrFieldReference;
            checkNode(child, atRoot && !iteratesElements && !isMapKey, knownVariables, usedVariables);
        }
    }

    private static String describeUnknownVariable(String name, Set<String> knownVariables) {
        if (name.equals("result")) {
            return "only the 'actual' of a @Cost can read #result";
        }
        List<String> parameterVariables = knownVariables.stream()
                .filter(variable -> !variable.matches("[pa]\\d+"))
                .toList();
        boolean lacksParameterNames =
                knownVariables.contains("p0") && parameterVariables.stream().allMatch("result"::equals);
        return "there is no variable #" + name + ". "
                + (lacksParameterNames
                        ? "The class file has no parameter names: compile with -parameters, or write #p0, #p1 and so on"
                        : parameterVariables.isEmpty()
                                ? "The method has no parameters"
                                : "Use #" + String.join(", #", parameterVariables));
    }

    /**
     * Converts each operand of a division to double, because SpEL truncates the quotient of integers and decimals. No
     * public API modifies the syntax tree, and an OperatorOverloader is not consulted for two numbers.
     */
    private static void useDoubleDivision(SpelNode node) {
        for (int i = 0; i < node.getChildCount(); i++) {
            useDoubleDivision(node.getChild(i));
        }
        if (node instanceof OpDivide) {
            SpelNodeImpl[] operands =
                    (SpelNodeImpl[]) requireNonNull(new DirectFieldAccessor(node).getPropertyValue("children"));
            for (int i = 0; i < operands.length; i++) {
                int start = operands[i].getStartPosition();
                int end = operands[i].getEndPosition();
                operands[i] = new CompoundExpression(
                        start, end, operands[i], new MethodReference(false, "doubleValue", start, end));
            }
        }
    }
}
