package dev.agentquota.aop.expression;

import java.util.Collections;
import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.config.ConfigurableBeanFactory;
import org.springframework.context.expression.BeanFactoryResolver;
import org.springframework.core.convert.TypeDescriptor;
import org.springframework.expression.AccessException;
import org.springframework.expression.BeanResolver;
import org.springframework.expression.ConstructorResolver;
import org.springframework.expression.EvaluationContext;
import org.springframework.expression.MethodExecutor;
import org.springframework.expression.MethodResolver;
import org.springframework.expression.OperatorOverloader;
import org.springframework.expression.PropertyAccessor;
import org.springframework.expression.TypeComparator;
import org.springframework.expression.TypeConverter;
import org.springframework.expression.TypeLocator;
import org.springframework.expression.TypedValue;
import org.springframework.expression.spel.support.ReflectiveMethodResolver;
import org.springframework.expression.spel.support.StandardEvaluationContext;
import org.springframework.expression.spel.support.StandardTypeLocator;

/**
 * Adds the variables of one invocation to a shared evaluation context, so that an invocation needs no context setup.
 */
final class InvocationEvaluationContext implements EvaluationContext {
    /** The argument index that represents {@code #result}. */
    static final int RESULT_INDEX = -1;

    private final EvaluationContext sharedContext;
    private final String[] variableNames;
    private final int[] argumentIndexes;
    private final @Nullable Object[] arguments;
    private final @Nullable Object result;

    InvocationEvaluationContext(
            EvaluationContext sharedContext,
            String[] variableNames,
            int[] argumentIndexes,
            @Nullable Object[] arguments,
            @Nullable Object result) {
        this.sharedContext = sharedContext;
        this.variableNames = variableNames;
        this.argumentIndexes = argumentIndexes;
        this.arguments = arguments;
        this.result = result;
    }

    static EvaluationContext createSharedContext(ConfigurableBeanFactory beanFactory) {
        StandardEvaluationContext context = new StandardEvaluationContext();
        context.setBeanResolver(new BeanFactoryResolver(beanFactory));
        context.setTypeLocator(new StandardTypeLocator(beanFactory.getBeanClassLoader()));
        context.setMethodResolvers(List.of(new WideningMethodResolver()));
        return context;
    }

    /**
     * Widens mixed numeric arguments as Java does; SpEL treats {@code Math.max(1, 2.5)} and {@code Math.min(1L, 2)} as
     * ambiguous.
     */
    private static final class WideningMethodResolver extends ReflectiveMethodResolver {
        private static final TypeDescriptor DOUBLE = TypeDescriptor.valueOf(Double.class);
        private static final TypeDescriptor FLOAT = TypeDescriptor.valueOf(Float.class);
        private static final TypeDescriptor LONG = TypeDescriptor.valueOf(Long.class);

        @Override
        public @Nullable MethodExecutor resolve(
                EvaluationContext context, Object target, String name, List<TypeDescriptor> argumentTypes)
                throws AccessException {
            TypeDescriptor widestType = argumentTypes.contains(DOUBLE) || argumentTypes.contains(FLOAT) ? DOUBLE : LONG;
            boolean widen = target == Math.class && (argumentTypes.contains(DOUBLE) || argumentTypes.contains(LONG));
            return super.resolve(
                    context,
                    target,
                    name,
                    widen ? Collections.nCopies(argumentTypes.size(), widestType) : argumentTypes);
        }
    }

    @Override
    public @Nullable Object lookupVariable(String name) {
        for (int i = 0; i < variableNames.length; i++) {
            if (variableNames[i].equals(name)) {
                return argumentIndexes[i] == RESULT_INDEX ? result : arguments[argumentIndexes[i]];
            }
        }
        return null;
    }

    @Override
    public void setVariable(String name, @Nullable Object value) {
        throw new UnsupportedOperationException("A quota's expression cannot assign #" + name);
    }

    @Override
    public TypedValue getRootObject() {
        return TypedValue.NULL;
    }

    @Override
    public List<PropertyAccessor> getPropertyAccessors() {
        return sharedContext.getPropertyAccessors();
    }

    @Override
    public List<ConstructorResolver> getConstructorResolvers() {
        return sharedContext.getConstructorResolvers();
    }

    @Override
    public List<MethodResolver> getMethodResolvers() {
        return sharedContext.getMethodResolvers();
    }

    @Override
    public @Nullable BeanResolver getBeanResolver() {
        return sharedContext.getBeanResolver();
    }

    @Override
    public TypeLocator getTypeLocator() {
        return sharedContext.getTypeLocator();
    }

    @Override
    public TypeConverter getTypeConverter() {
        return sharedContext.getTypeConverter();
    }

    @Override
    public TypeComparator getTypeComparator() {
        return sharedContext.getTypeComparator();
    }

    @Override
    public OperatorOverloader getOperatorOverloader() {
        return sharedContext.getOperatorOverloader();
    }
}
