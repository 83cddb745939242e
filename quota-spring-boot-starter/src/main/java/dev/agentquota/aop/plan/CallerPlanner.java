package dev.agentquota.aop.plan;

import dev.agentquota.Caller;
import dev.agentquota.Priority;
import dev.agentquota.annotation.AgentPriority;
import dev.agentquota.aop.expression.CompiledExpression;
import dev.agentquota.aop.expression.ExpressionCompiler.Purpose;
import dev.agentquota.aop.expression.ExpressionValueConverter;
import dev.agentquota.aop.intercept.CallerTemplate;
import dev.agentquota.aop.model.ExplicitPriorityReader;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.MethodScanner;
import dev.agentquota.aop.plan.AttributeReader.AttributeValue;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.core.annotation.MergedAnnotation;

/**
 * Builds the {@link CallerTemplate} of a method from its annotations. Each attribute comes from the nearest annotation that
 * sets it.
 */
final class CallerPlanner {
    private final MethodDeclaration declaration;
    private final AttributeReader attributeReader;
    private final ExplicitPriorityReader priorityReader;

    CallerPlanner(AttributeReader attributeReader, ExplicitPriorityReader priorityReader) {
        this.declaration = attributeReader.declaration();
        this.attributeReader = attributeReader;
        this.priorityReader = priorityReader;
    }

    CallerTemplate createCallerTemplate() {
        Priority priority = null;
        CompiledExpression expression = null;
        for (MergedAnnotation<AgentPriority> annotation : declaration.priorityAnnotations()) {
            Priority explicitPriority = priorityReader.getExplicitPriority(annotation);
            AttributeValue attribute = readAttribute(annotation, "expression");
            if (explicitPriority != null && attribute != null) {
                throw new IllegalArgumentException("@AgentPriority has both a value and an expression. Keep one");
            }
            if (priority == null && expression == null) {
                priority = explicitPriority;
                expression = attribute == null ? null : attributeReader.compileExpression(attribute, Purpose.VALUE);
            }
        }
        if (expression instanceof CompiledExpression.Constant constant) {
            priority = ExpressionValueConverter.toPriority(constant.value());
            expression = null;
        }
        Caller baseCaller = Caller.none()
                .withPriority(priority)
                .withAgent(findNearestAttribute("agent")
                        .map(CallerPlanner::validateAgentName)
                        .orElse(null))
                .withMaxWait(findNearestAttribute("maxWait")
                        .map(AttributeReader::parseDuration)
                        .orElse(null));
        return new CallerTemplate(
                baseCaller,
                expression,
                compileNearestAttribute("tenant"),
                compileNearestAttribute("user"),
                compileNearestAttribute("tier"),
                compileRunId());
    }

    private @Nullable CompiledExpression compileRunId() {
        if (declaration.runAnnotation() == null) {
            return null;
        }
        AttributeValue id = readAttribute(declaration.runAnnotation(), "id");
        return id == null
                ? new CompiledExpression.Constant(null)
                : attributeReader.compileExpression(id, Purpose.VALUE);
    }

    /** Rejects an expression: used as a literal name, it would give all agents the same key. */
    private static String validateAgentName(AttributeValue agent) {
        if (agent.text().startsWith("#")) {
            throw new IllegalArgumentException(
                    "its agent \"" + agent.text() + "\" looks like an expression, but 'agent' "
                            + "is a plain name. Use 'tenant' or 'key' for an expression, or Caller.agent(...) in code");
        }
        return agent.text();
    }

    private @Nullable CompiledExpression compileNearestAttribute(String name) {
        return findNearestAttribute(name)
                .map(attribute -> attributeReader.compileExpression(attribute, Purpose.VALUE))
                .orElse(null);
    }

    private Optional<AttributeValue> findNearestAttribute(String name) {
        return declaration.priorityAnnotations().stream()
                .flatMap(annotation -> Stream.ofNullable(readAttribute(annotation, name)))
                .findFirst();
    }

    private @Nullable AttributeValue readAttribute(MergedAnnotation<?> annotation, String name) {
        String text = annotation.getString(name);
        return text.isEmpty()
                ? null
                : new AttributeValue(attributeReader.resolvePlaceholders(text), MethodScanner.getSource(annotation));
    }
}
