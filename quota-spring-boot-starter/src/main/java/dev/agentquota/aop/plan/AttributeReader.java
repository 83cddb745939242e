package dev.agentquota.aop.plan;

import dev.agentquota.aop.expression.CompiledExpression;
import dev.agentquota.aop.expression.ExpressionCompiler;
import dev.agentquota.aop.expression.ExpressionCompiler.Purpose;
import dev.agentquota.aop.model.MethodDeclaration;
import dev.agentquota.aop.model.PointcutRule;
import dev.agentquota.limit.LimitGrammar;
import java.time.Duration;
import org.springframework.core.env.Environment;

/** Reads the attributes of one method's annotations: resolves placeholders and parses expressions and durations. */
record AttributeReader(MethodDeclaration declaration, Environment environment, ExpressionCompiler expressionCompiler) {
    /** An attribute with its placeholders resolved, and the element that declares it. */
    record AttributeValue(String text, Object source) {}

    CompiledExpression compileExpression(AttributeValue attribute, Purpose purpose) {
        return expressionCompiler.compile(attribute.text, purpose, declaration, attribute.source);
    }

    static Duration parseDuration(AttributeValue maxWait) {
        try {
            return LimitGrammar.parseDuration(maxWait.text);
        } catch (IllegalArgumentException e) {
            String name = maxWait.source instanceof PointcutRule rule ? rule + ".max-wait" : "maxWait";
            throw new IllegalArgumentException("cannot read " + name + " '" + maxWait.text + "': " + e.getMessage(), e);
        }
    }

    String resolvePlaceholders(String text) {
        return environment.resolveRequiredPlaceholders(text).strip();
    }
}
